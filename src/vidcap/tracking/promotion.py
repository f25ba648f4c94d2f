"""The gate: move the champion alias to a better version, and keep the best of the others as challenger.

MLflow's aliases have no compare-and-swap, and reading back alone is not enough, as the worse of two winners may
write last. So a winner tags its version with a claim before it writes. Whoever writes last therefore sees the
claims of all who wrote before, and hands the alias to the best of them. The history of champions, which a rollback
follows, is a second write that can come late too, so it is read back with the alias.
"""

import json
import uuid
from dataclasses import asdict, replace
from typing import Any

from vidcap.errors import VidcapError
from vidcap.scoring.gate import Verdict, judge_first
from vidcap.settings.schema import from_plain
from vidcap.tracking import succession
from vidcap.tracking.evaluation import Evaluation, groups_of
from vidcap.tracking.pairing import compare_with, why_unrelated
from vidcap.tracking.registry import CHALLENGER, CHAMPION, MODEL_HASH, ROLLED_BACK, Registry

_CLAIM, _VERDICT = "vidcap.claim", "vidcap.verdict"
_ROUNDS = 10

Claims = dict[int, dict[str, Any]]  # by version; those of one race have the same "over" and "contest"


def gate(models: Registry, version: int, evaluation: Evaluation, run_id: str | None = None) -> tuple[bool, Verdict]:
    """Promote `version` if it is better than the champion. Returns whether this made it the champion, and why.

    `run_id` is the pipeline run that asks, if it is not a person. A retry of that run gets the same answer.
    """
    if not models.has_files(version):
        raise VidcapError(f"The files of version {version} are gone, so it cannot be the champion.")
    if not any(claim["open"] for claim in _claims(models).values()):  # in a race, the alias is ahead of the history
        succession.record_move(models)
    succession.restore_alias(models)
    if not models.is_synthetic(version):
        succession.retire_demo(models, evaluation)
    for _ in range(_ROUNDS):
        earlier_claims, champions = _claims(models), models.champions()
        champion = champions[-1] if champions else None
        if champion == version:
            claim = earlier_claims.get(version, {})
            if claim.get("open") and _settle(models, version, champions[:-1], earlier_claims) != version:
                continue  # it was killed between writing and settling, and has now lost
            if run_id and claim.get("run") == run_id:
                return True, from_plain(Verdict, json.loads(models.version(version).tags[_VERDICT]))
            return False, Verdict("inconclusive", (f"Version {version} is already the champion.",), version)
        if run_id and (retired := _rolled_back_twin(models, version)):
            reason = f"Version {retired} was rolled back, so only `vidcap promote {version}` can bring it back."
            return False, Verdict("inconclusive", (reason,), champion)
        if models.is_synthetic(version) and _has_real_versions(models):
            reason = f"It was trained on synthetic clips, and '{models.name}' holds models of real data."
            _record(models, version, verdict := Verdict("inconclusive", (reason,), champion))
            return False, verdict
        verdict = _judge(models, version, evaluation, champion)
        if models.champion() != champion:
            continue
        _record(models, version, verdict)
        if verdict.verdict != "better":
            _offer_as_challenger(models, version, evaluation)
            return False, verdict
        settled = max((claim.get("contest", 0) for claim in earlier_claims.values() if not claim["open"]), default=0)
        claim = {"over": champion, "contest": settled + 1, "open": True, "run": run_id, "token": uuid.uuid4().hex}
        models.tag(version, {_CLAIM: json.dumps(claim)})
        models.set_champion([*champions, version])
        if (winner := _settle(models, version, champions, earlier_claims)) == version:
            return True, verdict
        return False, compare_with(models, evaluation, winner).noting([_lost_race(winner)], winner)
    raise VidcapError(f"The champion kept changing. Try `vidcap promote {version}` when the other runs are done.")


def _rolled_back_twin(models: Registry, version: int) -> int | None:
    """This version, or one that differs from it only in its code, if it was rolled back."""
    versions = models.versions()
    content = versions[version].tags.get(MODEL_HASH)
    twins = (number for number, item in versions.items() if content and item.tags.get(MODEL_HASH) == content)
    return next((number for number in (version, *twins) if ROLLED_BACK in versions[number].tags), None)


def _has_real_versions(models: Registry) -> bool:
    return any(not models.is_synthetic(version) and models.has_files(version) for version in models.versions())


def _judge(models: Registry, version: int, evaluation: Evaluation, champion: int | None) -> Verdict:
    if champion is None:
        captions, references = ([clip[key] for clip in evaluation.val] for key in ("caption", "references"))
        return judge_first(captions, evaluation.baseline, references, evaluation.gate, groups_of(evaluation.val))
    verdict = compare_with(models, evaluation, champion)
    if verdict.verdict == "better" and (reason := why_unrelated(models, evaluation, version, champion)):
        return replace(verdict, verdict="inconclusive", reasons=(reason, f"On its own clips, {verdict.reasons[0]}"))
    return verdict


def _offer_as_challenger(models: Registry, version: int, evaluation: Evaluation) -> None:
    """The alias stays with its holder unless this version scores higher, or the two cannot be compared."""
    aliases = models.aliases()
    holder = aliases.get(CHALLENGER, version)
    outranked = models.is_synthetic(holder) and not models.is_synthetic(version)
    if holder not in (version, aliases.get(CHAMPION)) and models.has_files(holder) and not outranked:
        differences = compare_with(models, evaluation, holder).differences
        if differences and (differences["CIDEr"].value <= 0 or why_unrelated(models, evaluation, version, holder)):
            return
    models.set_alias(CHALLENGER, version)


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


def _settle(models: Registry, version: int, champions: list[int], earlier_claims: Claims) -> int:
    """Leave the alias with the best of `version` and those that won at the same time. Returns that one."""
    over = champions[-1] if champions else None
    for _ in range(_ROUNDS):
        written, claims = models.champions(), _claims(models)
        rivals = {version} | _rivals(over, earlier_claims, claims)
        winner = _best(models, sorted(rivals))
        wanted = [*_history_to(champions, claims[winner]["over"]), winner]
        if written[-2:] == wanted[-2:] or not written or written[-1] not in rivals:  # or someone has chosen by hand
            break
        models.set_champion(wanted)
    for loser in rivals - {winner}:
        models.tag(loser, {"verdict": "worse", "verdict_reasons": _lost_race(winner)})
        _offer_as_challenger(models, loser, Evaluation.of_version(models, loser))
    if winner == version:
        succession.clear_marks(models, version)
    models.tag(version, {_CLAIM: json.dumps(claims[version] | {"open": False})})
    return winner


def _history_to(champions: list[int], champion: int | None) -> list[int]:
    """The history as it stood under `champion`, which may have come after all of those in it."""
    if champion is None:
        return []
    return (
        champions[: len(champions) - champions[::-1].index(champion)]
        if champion in champions
        else [*champions, champion]
    )


def _best(models: Registry, versions: list[int]) -> int:
    """All have passed the gate, so the higher CIDEr wins. Every process works through them in the same order."""
    best = versions[0]
    for version in versions[1:]:
        differences = compare_with(models, Evaluation.of_version(models, version), best).differences
        if differences and differences["CIDEr"].value > 0:
            best = version
    return best


def _lost_race(winner: int) -> str:
    return f"It passed the gate, but version {winner} did so at the same time, and it does not beat that one."
