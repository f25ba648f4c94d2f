"""METEOR 1.5, from the jar that pycocoevalcap ships. Its own wrapper cannot set the locale, and hangs if Java dies."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from threading import Thread
from typing import Self

from vidcap.errors import VidcapError
from vidcap.progress import say

MISSING = "METEOR needs Java: install a runtime, such as Debian's default-jre-headless."
_JVM = ("-Xmx2G", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dfile.encoding=UTF-8")


def check_java() -> None:
    """Say now, and not after training, that Java is missing or cannot start."""
    if not (java := shutil.which("java")):
        say(f"{MISSING} Going on with the other three metrics.")
    elif (done := subprocess.run([java, *_JVM, "-version"], capture_output=True, errors="replace")).returncode:
        raise _java_failure(done.stdout + done.stderr)


def _java_failure(output: str) -> VidcapError:
    return VidcapError(
        f"Java failed, and METEOR needs it: {output.strip()[:500] or 'no message'}\n"
        "Mend the Java install (METEOR needs 2 GB), or take java off the PATH to score without METEOR."
    )


class Meteor:
    """One JVM for any number of scores. It loads its tables in the background from the start, so open it early."""

    def __init__(self, wanted: bool = True) -> None:
        self._java = shutil.which("java") if wanted else None

    def __enter__(self) -> Self:
        self._process = None
        if java := self._java:
            self._log = tempfile.TemporaryFile("w+", errors="replace")
            jar = str(files("pycocoevalcap") / "meteor" / "meteor-1.5.jar")
            locale = ["-Duser.language=en", "-Duser.country=US"]
            self._process = subprocess.Popen(
                [java, *_JVM, *locale, "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                encoding="utf-8",
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            with suppress(BrokenPipeError):
                self._process.communicate()
            self._log.close()

    def score(self, candidates: Sequence[str], references: Sequence[Sequence[str]]) -> list[float] | None:
        """The score of each tokenized sentence and, last, that of them all. None without Java."""
        if not self._process:
            return None
        pairs = zip(candidates, references, strict=True)
        counts = self._ask([" ||| ".join(["SCORE", *clip, candidate]) for candidate, clip in pairs], len(candidates))
        return [float(line) for line in self._ask([" ||| ".join(["EVAL", *counts])], len(counts) + 1)]

    def _ask(self, lines: list[str], answers: int) -> list[str]:
        """All in one write, so that Java never waits for this process, which may be busy with other scores."""
        assert self._process and self._process.stdin and self._process.stdout
        questions = self._process.stdin

        def write() -> None:
            with suppress(BrokenPipeError, ValueError):  # Java died, or was stopped
                questions.write("\n".join([*lines, ""]))
                questions.flush()

        (writer := Thread(target=write, daemon=True)).start()
        reply = [self._process.stdout.readline().strip() for _ in range(answers)]
        writer.join()
        if (wrong := next((line for line in reply if not line[:1].isdigit()), None)) is not None:
            self._log.seek(0)
            raise _java_failure(f"{wrong} {self._log.read(500)}")
        return reply
