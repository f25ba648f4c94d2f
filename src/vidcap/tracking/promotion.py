"""Move the champion alias: through the gate, by force, or back.

MLflow's aliases have no compare-and-swap, and reading back alone is not enough, as the worse of two winners may
write last. So a winner tags its version with a claim before it writes. Whoever writes last therefore sees the
claims of all who wrote before, and hands the alias to the best of them. The line of champions, which a rollback
follows, is a second write that can come late too, so it is read back with the alias.
"""

import getpass
import json
import os
import uuid
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from vidcap.errors import VidcapError
from vidcap.recipes.schema import from_plain
from vidcap.scoring.gate import Verdict, judge_first
from vidcap.tracking.evaluation import Evaluation, compare_with
from vidcap.tracking.registry import CHALLENGER, ROLLED_BACK, Registry

_CLAIM, _VERDICT = "vidcap.claim", "vidcap.verdict"
_ROUNDS = 10

Claims = dict[int, dict[str, Any]]  # by version; those of one race have the same "over" and "contest"


def gate(models: Registry, version: int, evaluation: Evaluation, run_id: str | None = None) -> tuple[bool, Verdict]:
    """Promote `version` if it is better than the champion. Returns whether this made it the champion, and why.

    `run_id` is the pipeline run that asks, if it is not a person. A retry of that run gets the same answer.
    """
    for _ in range(_ROUNDS):
        earlier_claims, line = _claims(models), models.line()
        champion = line[-1] if line else None
        if champion == version:
            claim = earlier_claims.get(version, {})
            if claim.get("open") and _settle(models, version, line[:-1], earlier_claims) != version:
                continue  # it was killed between writing and settling, and has now lost
            if run_id and claim.get("run") == run_id:
                return True, from_plain(Verdict, json.loads(models.version(version).tags[_VERDICT]))
            return False, Verdict("inconclusive", (f"Version {version} is already the champion.",), version)
        if run_id and models.version(version).tags.get(ROLLED_BACK):
            reason = f"Version {version} was rolled back, so only `vidcap promote {version}` can bring it back."
            return False, Verdict("inconclusive", (reason,), champion)
        verdict = _judge(models, evaluation, champion)
        if models.champion() != champion:
            continue
        _record(models, version, verdict)
        if verdict.verdict != "better":
            models.set_alias(CHALLENGER, version)
            return False, verdict
        settled = max((claim.get("contest", 0) for claim in earlier_claims.values() if not claim["open"]), default=0)
        claim = {"over": champion, "contest": settled + 1, "open": True, "run": run_id, "token": uuid.uuid4().hex}
        models.tag(version, {_CLAIM: json.dumps(claim)})
        models.crown([*line, version])
        if (winner := _settle(models, version, line, earlier_claims)) == version:
            return True, verdict
        return False, compare_with(models, evaluation, winner).noting([_outrun(winner)], winner)
    raise VidcapError(f"The champion kept changing. Try `vidcap promote {version}` when the other runs are done.")


def force(models: Registry, version: int, reason: str) -> bool:
    """Returns whether the champion changed."""
    line = models.line()
    if line[-1:] == [version]:
        return False
    models.tag(version, {"forced_by": _who(), "forced_reason": reason, "forced_at": _now()})
    _clear_rollback(models, version)
    models.crown([*line, version])
    return True


def roll_back(models: Registry) -> tuple[int, int]:
    """Give the alias back to the champion before this one. Returns the versions that lose and gain it."""
    line, existing = models.line(), models.versions()
    earlier = [version for version in line[:-1] if version in existing]
    while earlier and earlier[-1] == line[-1]:
        earlier.pop()
    if not earlier:
        raise VidcapError("There is no earlier champion to go back to. Choose one with `vidcap promote N --force`.")
    models.tag(line[-1], {ROLLED_BACK: f"by {_who()} at {_now()}"})
    models.crown(earlier)
    return line[-1], earlier[-1]


def _judge(models: Registry, evaluation: Evaluation, champion: int | None) -> Verdict:
    if champion is not None:
        return compare_with(models, evaluation, champion)
    captions, references = ([clip[key] for clip in evaluation.val] for key in ("caption", "references"))
    return judge_first(captions, evaluation.baseline, references)


def _record(models: Registry, version: int, verdict: Verdict) -> None:
    tags = {"verdict": verdict.verdict, "verdict_reasons": " ".join(verdict.reasons)}
    models.tag(version, tags | {_VERDICT: json.dumps(asdict(verdict))})


def _claims(models: Registry) -> Claims:
    return {number: json.loads(item.tags[_CLAIM]) for number, item in models.versions().items() if _CLAIM in item.tags}


def _rivals(over: int | None, earlier: Claims, claims: Claims) -> set[int]:
    """The versions that passed the gate while one was being judged against `over`, or had not settled by then."""
    new = {number for number, claim in claims.items() if claim["token"] != earlier.get(number, {}).get("token")}
    unsettled = new | {number for number in claims.keys() - new if earlier[number]["open"]}
    rivals = new | {number for number in unsettled if claims[number]["over"] == over}
    if over in unsettled:  # it may have held the alias only for a moment, so its rivals count too
        contests = {number: (claim["over"], claim.get("contest")) for number, claim in claims.items()}
        rivals |= {number for number in claims if number != over and contests[number] == contests[over]}
    return rivals


def _settle(models: Registry, version: int, line: list[int], earlier_claims: Claims) -> int:
    """Leave the alias with the best of `version` and those that won at the same time. Returns that one."""
    over = line[-1] if line else None
    for _ in range(_ROUNDS):
        written, claims = models.line(), _claims(models)
        rivals = {version} | _rivals(over, earlier_claims, claims)
        winner = _best(models, sorted(rivals))
        wanted = [*_line_to(line, claims[winner]["over"]), winner]
        if written[-2:] == wanted[-2:] or not written or written[-1] not in rivals:  # or someone has chosen by hand
            break
        models.crown(wanted)
    for loser in rivals - {winner}:
        models.tag(loser, {"verdict": "worse", "verdict_reasons": _outrun(winner)})
        models.set_alias(CHALLENGER, loser)
    if winner == version:
        _clear_rollback(models, version)
    models.tag(version, {_CLAIM: json.dumps(claims[version] | {"open": False})})
    return winner


def _line_to(line: list[int], champion: int | None) -> list[int]:
    """The line as it stood under `champion`, which may have come after all of those in it."""
    if champion is None:
        return []
    return line[: len(line) - line[::-1].index(champion)] if champion in line else [*line, champion]


def _best(models: Registry, versions: list[int]) -> int:
    """All have passed the gate, so the higher CIDEr wins. Every process works through them in the same order."""
    best = versions[0]
    for version in versions[1:]:
        differences = compare_with(models, Evaluation.of_version(models, version), best).differences
        if differences and differences["CIDEr"].value > 0:
            best = version
    return best


def _outrun(winner: int) -> str:
    return f"It passed the gate, but version {winner} did so at the same time, and it does not beat that one."


def _clear_rollback(models: Registry, version: int) -> None:
    if ROLLED_BACK in models.version(version).tags:
        models.client.delete_model_version_tag(models.name, str(version), ROLLED_BACK)


def _who() -> str:
    return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
