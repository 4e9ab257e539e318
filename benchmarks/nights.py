"""Retrains on a simulated site every night, with drift, moving click rates and broken days.

Each night's warm start goes through the gate. What then serves is scored on the next day's rows,
beside a cold retrain in a new folder on the last seven sound days, and one on the newest alone.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import clickforest
from tests import nights


def rates(days: int, seed: int) -> np.ndarray:
    """A weekly swing, and one lasting fall to under half."""
    day = np.arange(days + 1)
    wander = np.random.default_rng(seed).normal(0, 0.05, days + 1)
    return 0.19 * np.exp(0.12 * np.sin(day * 2 * np.pi / 7) + wander) * np.where(day < 16, 1, 0.4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--window", type=int, default=1, help="Days in each warm start's log.")
    parser.add_argument("--time", action="store_true", help="Name the time column.")
    parser.add_argument("--sound", action="store_true", help="Break no day.")
    parser.add_argument("--cold-every", type=int, default=1, help="Nights between comparisons.")
    given = parser.parse_args()
    site, rate = nights.Site(given.seed), rates(given.nights, given.seed)
    broken = {} if given.sound else dict(zip(range(3, 30, 3), nights.FAULTS, strict=True))
    job = {
        "label": "click",
        "features": nights.FEATURES,
        **({"time": "time"} if given.time else {}),
    }
    sound, published, losses = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)

        def retrain(paths: list[Path], folder: str, warm: bool = False) -> str | None:
            """The reason why nothing was published."""
            changes = {"train.warm_start": work / folder} if warm else {}
            try:
                return clickforest.run(job | {"data": {"train": paths}}, work / folder, changes)[
                    "reason"
                ]
            except clickforest.UserError as error:
                return str(error)

        for night in range(given.nights):
            log, path = site.day(night, given.rows, rate[night]), work / f"{night}.csv"
            if night in broken:
                log = nights.FAULTS[broken[night]](log)
            log.to_csv(path, index=False)
            reason = retrain([*sound, path][-given.window :], "warm", warm=True)
            published.append(reason is None)
            if night not in broken:
                sound.append(path)
            line = f"Night {night}, {broken.get(night, 'sound')}: {reason or 'published'}"
            if night % given.cold_every == 0:
                folders = ["warm", f"week-{sound[-1].stem}", f"day-{sound[-1].stem}"]
                retrain(sound[-7:], folders[1])
                retrain(sound[-1:], folders[2])
                fresh = site.day(night + 1, 50_000, rate[night + 1], draw=1)
                scores = [clickforest.predict(work / folder, fresh) for folder in folders]
                losses.append([nights.log_loss(some, fresh) for some in scores])
                line += " (served {:.4f}, cold week {:.4f}, cold day {:.4f})".format(*losses[-1])
            print(line, flush=True)
    is_broken = np.isin(range(given.nights), list(broken))
    served, week, day = np.array(losses).T
    print(f"Broken days published: {np.sum(published & is_broken)} of {is_broken.sum()}")
    print(f"Sound days published: {np.sum(published & ~is_broken)} of {np.sum(~is_broken)}")
    for name, cold in (("week", week), ("day", day)):
        print(
            f"Served loss {served.mean():.4f} against {cold.mean():.4f} for a cold {name}: "
            f"{served.mean() / cold.mean() - 1:+.2%}, and {(served / cold).max() - 1:+.2%} at worst"
        )


if __name__ == "__main__":
    main()
