"""Sharing a job's items among the processes of ``jax.distributed``.

Every process runs the same script on the same data, and so holds the same fit. Each takes a share
of the items, and all get all the results.
"""

import zlib
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


def share_out(run: Callable[[Any], Any], items: Any, args: tuple) -> Any:
    """``run(items)``, computed a share to a process. Call it inside ``Runtime.active``."""
    _check_same_job((items, args))
    n_items = len(jax.tree.leaves(items)[0])
    each = -(-n_items // jax.process_count())
    places = (each * jax.process_index() + np.arange(each)).clip(max=n_items - 1)
    gathered = process_allgather(run(jax.tree.map(itemgetter(places), items)), tiled=True)
    return jax.tree.map(lambda whole: np.array(whole[:n_items]), gathered)


def _check_same_job(job: Any) -> None:
    """Pooling the draws of different fits would give a wrong interval, with no other sign."""
    digest, sizes = 0, [0.0]
    for leaf in map(np.asarray, jax.tree.leaves(job)):
        digest = zlib.crc32(repr(leaf.shape).encode(), digest)
        if leaf.dtype.kind == "f":  # two cards may round one fit differently
            sizes.append(np.abs(leaf).sum(where=np.isfinite(leaf), dtype=float))
        else:
            digest = zlib.crc32(leaf.tobytes(), digest)
    if np.ptp(process_allgather(np.int64(digest))) or not np.allclose(
        every := process_allgather(np.array(sizes)), every[0], rtol=1e-5, atol=1e-6
    ):
        raise ValueError(
            "The processes of jax.distributed share their draws, but differ in their data, options "
            "or random_state. For a job of this process's own, pass device=jax.local_devices()."
        )
