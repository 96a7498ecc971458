"""Keeping one case's exception from deciding the answer to another.

An exception can leave a process broken: after one illegal access, a CUDA context fails every call.
A decline is an exception too. A new process for each would be too slow for a backend that declines
thousands of cases, so the process is kept if it can still repeat an earlier good answer. Until
there is a good answer, a doubtful one is asked for again in a new process.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable

from refgraph.backends.worker import Died, Worker
from refgraph.backends.worker_main import Answer, Request

_SPOT_CHECKS = frozenset(4**n for n in range(16))
"""Which failures are repeated in a new process, although nothing speaks against them."""


def _verdict(answer: Answer) -> str | None:
    return answer.failure.verdict if answer.failure else None


class Recovery:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._raised: set[str] = set()
        """The verdicts of the failures that the present process has had."""
        self._just_raised = False
        self._ever_answered = False
        self._good: tuple[Request, Answer] | None = None
        """The latest request that got results, if repeating it is quicker than a new start."""
        self._breaks = False
        """An exception was seen to change a later answer, so no process is kept after one."""
        self._fails_on: dict[str, set[frozenset[str]]] = defaultdict(set)
        """By verdict, the operators of each case that was a process's first failure."""
        self._unrepeated: Counter[str] = Counter()

    def call(
        self, request: Request, operators: frozenset[str], meanwhile: Iterable[None] = ()
    ) -> Answer:
        if self._just_raised and not self._may_go_on():
            self.renew()
        earlier, proven = set(self._raised), self._ever_answered
        answer = self._ask(request, operators, meanwhile)
        if earlier and self._is_doubtful(answer, operators, earlier, proven):
            self.renew()
            first, answer = answer, self._ask(request, operators)
            self._breaks |= _verdict(first) != _verdict(answer)
        return answer

    def renew(self) -> None:
        """The next request goes to a process that has raised no exception."""
        if self._raised:
            self._worker.close()
        self._raised, self._just_raised = set(), False

    def _may_go_on(self) -> bool:
        if self._breaks:
            return False
        if not self._good:
            return not self._ever_answered
        request, answer = self._good
        try:
            return pickle.dumps(self._worker.call(request)) == pickle.dumps(answer)
        except Died:
            return False

    def _is_doubtful(
        self, answer: Answer, operators: frozenset[str], earlier: set[str], proven: bool
    ) -> bool:
        """`proven`: after its `earlier` failures, the process repeated a good answer."""
        if not (verdict := _verdict(answer)):
            return not proven
        alike = self._fails_on[verdict]
        if operators in alike or any(some and some <= operators for some in alike):
            return False
        if not proven and "crash" in {verdict, *earlier}:
            return True
        if proven and verdict == "unsupported":
            return False
        self._unrepeated[verdict] += 1
        return self._unrepeated[verdict] in _SPOT_CHECKS

    def _ask(
        self, request: Request, operators: frozenset[str], meanwhile: Iterable[None] = ()
    ) -> Answer:
        try:
            answer = self._worker.call(request, meanwhile)
        except Died as died:
            self._raised, self._just_raised = set(), False
            return Answer(died.args[0])
        self._just_raised = answer.failure is not None
        if verdict := _verdict(answer):
            if not self._raised:
                self._fails_on[verdict].add(operators)
            self._raised.add(verdict)
        else:
            self._ever_answered = True
            if self._worker.was_quick:
                self._good = request, answer
        return answer
