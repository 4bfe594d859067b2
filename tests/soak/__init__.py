"""`make soak`: a whole fleet under load and faults, judged from outside. See docs/internals/soak.md."""
