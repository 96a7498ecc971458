"""The checks that one `refgraph check` makes: each model, on each backend and set of inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from refgraph.backends import resolve
from refgraph.check import api
from refgraph.cli.check_table import Row
from refgraph.cli.options import Setup
from refgraph.cli.reports import note
from refgraph.data import files, generated_inputs, samples
from refgraph.errors import InputError, RefgraphError
from refgraph.formats import format_of
from refgraph.ir.graphs import Program
from refgraph.oracle.profile import Profile

T = TypeVar("T")
Sets = Mapping[str | None, dict[str, Any] | RefgraphError | None]
"""Inputs by name. None stands for generated ones, and an error for a set that cannot be read."""

IN_ONE_SESSION = "all, in one session"


@dataclass(frozen=True)
class Checks:
    models: Sequence[str]
    backends: Sequence[str]
    samples: Path | None
    known_failures: Sequence[Path]
    setup: Setup
    how: Mapping[str, Any]
    """The other arguments of `api.check`."""
    draws: bool = False

    def run(self, progress: Callable[[str], None]) -> list[Row]:
        """Bad input costs only the rows that need it."""
        rows, matchers = list[Row](), self._matchers()
        for model in self.models:
            rows += self._of_model(model, matchers, progress)
        return rows

    @cached_property
    def _subjects(self) -> dict[str, dict[str, Any]]:
        """What is checked, by name, with the arguments that say so."""
        if self.backends:
            shares = resolve.share_options(self.backends, self.how["options"])
            return {name: {"backend": name, "options": shares[name]} for name in shares}
        forms = (self.how[form] for form in ("optimizer", "against", "outputs"))
        return {str(next(what for what in forms if what is not None)): {}}

    def _matchers(self) -> dict[str, Any]:
        if not self.known_failures:
            return {}
        from refgraph.fuzz.conformance import known
        from refgraph.fuzz.conformance.matcher import Matcher

        entries = [entry for path in self.known_failures for entry in known.read(path)]
        profile = Profile(*(self.how[key] for key in ("profile", "precision", "accumulate")))
        return {name: Matcher(entries, profile) for name in self._subjects}

    def _of_model(
        self, model: str, matchers: Mapping[str, Any], progress: Callable[[str], None]
    ) -> Iterator[Row]:
        progress(f"loading {model}")
        read = _attempt(self._read, model)
        if isinstance(read, RefgraphError):
            yield from (Row(model, subject, None, read) for subject in self._subjects)
            return
        loaded, sets, results = read
        is_alone = len(self.models) * len(sets) * len(results or self._subjects) == 1

        def row(subject: str, name: str | None, feeds: Any = None, **own: Any) -> Row:
            if isinstance(feeds, RefgraphError):
                return Row(model, subject, name, feeds)
            place = "" if is_alone else ", ".join(filter(None, (model, subject, name))) + ": "
            how = {**self.how, **own, "progress": lambda text: progress(place + text)}
            if subject in matchers:
                how["known"] = partial(matchers[subject].recognise, model)
            made = {"dims": self.setup.dim, "seed": self.setup.seed, "limits": self.setup.limits}
            outcome = _attempt(api.check, loaded, feeds, **made, **how)
            return Row(model, subject, name, outcome, loaded.program if self.draws else None)

        for runner, iterations in results.items():
            subject = runner if len(results) > 1 else str(self.how["outputs"])
            for (name, feeds), outputs in zip(sets.items(), iterations, strict=True):
                yield row(subject, name, feeds, outputs=outputs)
        for subject, own in () if results else self._subjects.items():
            rows = [row(subject, name, feeds, **own) for name, feeds in sets.items()]
            yield from rows
            # Each set has had a new session, which shows no fault that an earlier call causes.
            clean = {
                x.inputs: sets[x.inputs] for x in rows if x.status in ("conforms", "inconclusive")
            }
            if self.backends and len(clean) > 1 and not self.how["quick"]:
                together = row(subject, IN_ONE_SESSION, **own, samples=clean, quick=True)
                if together.code in (1, 2):
                    yield together

    def _read(self, model: str) -> tuple[Any, Sets, dict[str, list[dict[str, Any]]]]:
        loaded: Any = format_of(model).load(model)
        sets = self._sets(loaded.program)
        results = self._results(loaded.program, sets) if self.how["outputs"] else {}
        if self.draws and (count := len(sets) * (len(results) or 1)) > 1:
            raise InputError(f"--html holds one report, and these files make {count} checks")
        return loaded, sets, results

    def _sets(self, program: Program) -> Sets:
        if self.samples:
            return dict(samples.read_each(self.samples, program, note).items())
        if not self.setup.inputs:
            return {None: None}
        sets = files.read_input_sets(self.setup.inputs, program, note)
        names = samples.set_names(self.setup.inputs[0], len(sets)) if sets[1:] else [None]
        return dict(zip(names, sets, strict=True))

    def _results(self, program: Program, sets: Sets) -> dict[str, list[dict[str, Any]]]:
        """By Polygraphy's runner. They pair with the inputs in their order."""
        source = self.how["outputs"]
        if not self.samples and not self.setup.inputs and generated_inputs.required_inputs(program):
            raise InputError("--outputs needs --inputs: the inputs that gave those results")
        results: dict[str, list[dict[str, Any]]] = {}
        for path in samples.sample_paths(source) if self.samples else [source]:
            for runner, iterations in files.read_results(path, program).items():
                results.setdefault(runner, []).extend(iterations)
        for runner, iterations in results.items():
            if len(iterations) != len(sets):
                whose = f" of {runner}" if len(results) > 1 else ""
                raise InputError(
                    f"{source} has {len(iterations)} set(s) of results{whose}, for {len(sets)}"
                    " set(s) of inputs"
                )
        return results


def _attempt(work: Callable[..., T], *arguments: Any, **more: Any) -> T | RefgraphError:
    try:
        return work(*arguments, **more)
    except RefgraphError as error:
        return error.with_traceback(None)  # whose frames hold the model
    except MemoryError:
        return InputError("out of memory; try smaller inputs")
