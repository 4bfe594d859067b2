"""A member of a pinned service. Its token is the number of starts that its state folder has seen.

So to the check of leases, a member that has lost its data is a holder whose token did not rise.
"""

import os
import sys
from pathlib import Path

state = Path(os.environ["USHER_STATE_DIR"])
with open(state / "starts", "ab", buffering=0) as starts:
    starts.write(b".")
    os.environ["USHER_FENCING_TOKEN"] = str(starts.tell())
name = f"vault-{os.environ['USHER_ORDINAL']}"
os.execv(sys.executable, [sys.executable, "-IS", "holder.py", name, "inf"])
