"""Each judge passes what is right, and complains of what is wrong."""

import math
from collections import Counter
from collections.abc import Sequence
from unittest import TestCase

from . import configs, growth, leaks, leases, requests, vigour
from .growth import Gauge
from .leaks import Process
from .leases import Tenure
from .requests import BAD_RELEASE, OVER_CLEAN_DRAIN, UNEXPLAINED, Drain, Failure, Harm, Server


class Requests(TestCase):
    # Two instances that had the same port, one after the other.
    servers = [Server("old", "10.0.0.1:80", 7, start=0), Server("new", "10.0.0.1:80", 8, start=50)]
    kill = Harm("killed", "10.0.0.1", 7, 10, math.inf)
    cut = Harm("cut off", "10.0.0.1", None, 10, 20)

    def cause(
        self, start: float, end: float, drains: Sequence[Drain] = (), harms: Sequence[Harm] = ()
    ) -> str:
        failure = Failure("10.0.0.1:80", start, end, "502")
        causes, complaints = requests.judge([failure], self.servers, list(drains), list(harms))
        (cause,) = causes
        self.assertEqual(len(complaints), int(cause in (OVER_CLEAN_DRAIN, UNEXPLAINED)))
        return cause

    def test_a_request_that_a_clean_drain_cuts_short_is_a_complaint(self) -> None:
        self.assertEqual(self.cause(9, 11.01, [Drain("old", "clean", 10, 11)]), OVER_CLEAN_DRAIN)

    def test_no_harm_excuses_a_request_that_outlasts_or_follows_a_clean_drain(self) -> None:
        drains, harms = [Drain("old", "clean", 12, 13)], [self.kill, self.cut]
        self.assertEqual(self.cause(11, 12.9, drains, harms), "killed")
        self.assertEqual(self.cause(11, 14, drains, harms), OVER_CLEAN_DRAIN)
        self.assertEqual(self.cause(13.01, 13.02, drains, harms), OVER_CLEAN_DRAIN)

    def test_a_forced_drain_excuses_only_its_own_instance_once_it_has_begun(self) -> None:
        drains = [Drain("old", "forced", 10, 11)]
        self.assertEqual(self.cause(9, 11, drains), "its drain was forced")
        self.assertEqual(self.cause(5, 6, drains), UNEXPLAINED)
        self.assertEqual(self.cause(51, 52, drains), UNEXPLAINED)

    def test_a_cancelled_drain_excuses_nothing(self) -> None:
        self.assertEqual(self.cause(9, 11, [Drain("old", "cancelled", 10, 11)]), UNEXPLAINED)

    def test_a_kill_excuses_only_that_process(self) -> None:
        self.assertEqual(self.cause(5, 6, harms=[self.kill]), UNEXPLAINED)
        self.assertEqual(self.cause(51, 52, harms=[self.kill]), UNEXPLAINED)

    def test_a_partition_excuses_only_that_host_while_it_lasts(self) -> None:
        elsewhere = Harm("cut off", "10.0.0.11", None, 10, 20)
        self.assertEqual(self.cause(19, 24, harms=[self.cut]), "cut off")
        self.assertEqual(self.cause(21, 24, harms=[self.cut]), UNEXPLAINED)
        self.assertEqual(self.cause(19, 24, harms=[elsewhere]), UNEXPLAINED)

    def test_nothing_excuses_an_empty_balancer(self) -> None:
        causes, _ = requests.judge([Failure("", 11, 11, "503")], self.servers, [], [self.cut])
        self.assertEqual(causes, {UNEXPLAINED: 1})

    def test_a_bad_release_excuses_only_its_own_answers(self) -> None:
        bad = [Server("bad", "10.0.0.1:80", 7, start=0, bad=True)]
        for servers, seen, cause in [
            (bad, "status 500", BAD_RELEASE),
            (bad, "status 502", UNEXPLAINED),
            (self.servers, "status 500", UNEXPLAINED),
        ]:
            causes, _ = requests.judge([Failure("10.0.0.1:80", 1, 2, seen)], servers, [], [])
            self.assertEqual(causes, {cause: 1})

    def test_a_request_that_reached_no_server_needs_a_harm_at_that_very_time(self) -> None:
        for start, harm, complaints in [(10, self.kill, 0), (12, self.kill, 1), (19, self.cut, 0)]:
            failure = Failure(None, start, start + 0.1, "reset")
            drains = [Drain("old", "clean", 0, 30)]
            self.assertEqual(len(requests.judge([failure], [], drains, [harm])[1]), complaints)

    def test_a_request_on_a_tcp_connection_shares_the_fate_of_that_server(self) -> None:
        def causes(tied_to: str | None, outcome: str) -> list[str]:
            failure, drain = Failure(None, 30, 30, "reset", tied_to), Drain("old", outcome, 10, 20)
            return list(requests.judge([failure], self.servers, [drain], [])[0])

        self.assertEqual(causes("10.0.0.1:80", "forced"), ["its drain was forced"])
        self.assertEqual(causes("10.0.0.1:80", "clean"), [OVER_CLEAN_DRAIN])
        self.assertEqual(causes(None, "forced"), [UNEXPLAINED])


class Configs(TestCase):
    def test_a_server_that_was_missed_or_replaced_is_a_complaint(self) -> None:
        self.assertEqual(configs.judge({1, 2}, {1, 2}, {1: 5, 2: 5}, 5), [])
        self.assertEqual(len(configs.judge({1, 2}, {1, 2}, {1: 5, 2: 4}, 5)), 1)
        self.assertEqual(len(configs.judge({1, 2}, {1, 3}, {1: 5, 3: 5}, 5)), 1)


class Leases(TestCase):
    def test_holders_in_turn_and_of_other_leases_pass(self) -> None:
        tenures = [Tenure("a", 3, 11, 6, 9), Tenure("a", 1, 10, 0, 5), Tenure("b", 2, 12, 0, 9)]
        self.assertEqual(leases.judge(tenures), ({"a": 1}, []))

    def test_each_holder_that_runs_beside_a_long_one_is_a_complaint(self) -> None:
        tenures = [Tenure("a", 1, 10, 0, 9), Tenure("a", 2, 11, 1, 2), Tenure("a", 3, 12, 3, 4)]
        self.assertEqual(len(leases.judge(tenures)[1]), 2)

    def test_a_token_must_rise_except_for_a_restarted_singleton(self) -> None:
        for lease, token, complaints in [("a", 5, 1), ("p/a", 5, 0), ("p/a", 4, 1)]:
            tenures = [Tenure(lease, 5, 10, 0, 1), Tenure(lease, token, 11, 2, 3)]
            self.assertEqual(len(leases.judge(tenures)[1]), complaints, (lease, token))


class Leaks(TestCase):
    fleet = [
        Process(2, 1, False, "usher agent"),
        Process(3, 2, False, "usher shim"),
        Process(4, 3, False, "server"),
        Process(5, 4, False, "sleep"),
    ]

    def test_an_instance_with_its_shim_and_child_passes(self) -> None:
        self.assertEqual(leaks.judge(self.fleet, {2}, {4}), [])

    def test_an_instance_that_usher_has_forgotten_has_leaked(self) -> None:
        self.assertEqual(len(leaks.judge(self.fleet, {2}, set())), 3)

    def test_an_orphan_an_idle_shim_and_a_zombie_are_complaints(self) -> None:
        orphan, idle = Process(9, 3, False, "sleep"), Process(9, 2, False, "usher shim")
        for stray in (orphan, idle, Process(9, 2, True, "")):
            self.assertEqual(len(leaks.judge([*self.fleet, stray], {2}, {4})), 1, stray)

    def test_a_guard_has_leaked_unless_a_holders_shim_is_its_parent(self) -> None:
        for parent, complaints in ((3, 0), (2, 1)):
            guard = Process(9, parent, False, "lease guard")
            self.assertEqual(len(leaks.judge([*self.fleet, guard], {2}, {4})), complaints)

    def test_an_instance_that_does_not_run_is_a_complaint(self) -> None:
        self.assertEqual(leaks.judge(self.fleet, {2}, {4, 9}), ["pid 9 should run and does not"])


class Growth(TestCase):
    def levels_off(self, readings: list[int]) -> bool:
        return not growth.judge(Gauge("memory", share=0.1, noise=5, readings=readings))

    def test_warming_up_and_one_spike_pass(self) -> None:
        self.assertTrue(self.levels_off([10, 60, 90, 100, 101, 99, 103, 102, 104, 300, 103, 105]))

    def test_a_steady_rise_and_a_late_step_are_complaints(self) -> None:
        self.assertFalse(self.levels_off(list(range(100, 160, 5))))
        self.assertFalse(self.levels_off([100] * 8 + [130] * 4))

    def test_records_past_their_bound_or_of_an_unknown_kind_are_complaints(self) -> None:
        self.assertEqual(growth.judge_records(Counter(run=20), {"run": 20}), [])
        self.assertEqual(len(growth.judge_records(Counter(run=21, odd=1), {"run": 20})), 2)


class Vigour(TestCase):
    def test_too_little_of_any_one_thing_is_a_complaint(self) -> None:
        plenty = dict.fromkeys(vigour.LEAST_A_MINUTE, 100_000)
        self.assertEqual(vigour.judge(plenty, minutes=30), [])
        for name in plenty:
            self.assertEqual(len(vigour.judge(plenty | {name: 5}, minutes=30)), 1, name)
