"""Where a replay's runs are computed: here, in local processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from joblib import Parallel, delayed

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.simulate.run import Job, Run, Setup, run_together

Group = dict[int, Job]  # Jobs that run together, by their positions in the replay.


def finished_runs(
    setup: Setup,
    groups: Sequence[Group],
    n_jobs: int,
    scheduler: Any,
    advance: Callable[[int], Any],
) -> Iterator[dict[int, Run]]:
    """Yield each group's runs as it ends, telling `advance` of the rounds done."""
    if not groups:
        return
    if scheduler is None and n_jobs == 1:
        for group in groups:
            yield _run_group(setup, group, lambda: advance(1))
        return
    if scheduler is None:
        parallel = Parallel(n_jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        runs = parallel(delayed(_run_group)(setup, group) for group in groups)
    else:
        runs = _on_dask(setup, groups, scheduler)
    for finished in runs:
        advance(len(finished) * (setup.rounds + 1))
        yield finished


def _run_group(
    setup: Setup, group: Group, on_round: Callable[[], Any] = lambda: None
) -> dict[int, Run]:
    return dict(zip(group, run_together(setup, list(group.values()), on_round), strict=True))


def _identity(setup: Setup) -> Setup:
    return setup


def _on_dask(setup: Setup, groups: Sequence[Group], scheduler: Any) -> Iterator[dict[int, Run]]:
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise IcebreakerError(
            "A scheduler needs Dask. Install it with: pip install 'pyro_icebreaker[dask]'"
        ) from error
    try:
        # The user's own client stays open afterwards.
        is_client = isinstance(scheduler, Client)
        connection = (
            nullcontext(scheduler) if is_client else Client(scheduler, set_as_default=False)
        )
    except (OSError, TypeError, ValueError) as error:
        raise IcebreakerError(f"No Dask scheduler answers at {scheduler!r}: {error}") from error

    with connection as client:
        # Scattered data dies with its worker, whereas a task's result is computed again.
        shared = client.submit(_identity, setup, pure=False)
        futures = [client.submit(_run_group, shared, group, pure=False) for group in groups]
        failed = []
        for future in as_completed(futures, loop=client.loop):
            if future.status in ("error", "cancelled"):
                failed.append(future)
            else:
                yield future.result()
        # Only now, so that one bad group does not cost the others.
        for future in failed:
            yield future.result()
