"""The opt-in disk cache of compiled programs."""

import os
from pathlib import Path

import jax
from platformdirs import user_cache_path


def cache_compilations(directory: str | os.PathLike | None = None) -> str:
    """Keep compiled programs on disk, so that later processes start faster. Returns the folder.

    This sets JAX's own cache, which holds your other JAX programs too. The default folder is the
    one that JAX already has, or else a private one among your user's caches. Anyone who can write
    to the folder can run code as you. It has no size limit, and is safe to delete.
    """
    chosen = (
        directory or jax.config.values["jax_compilation_cache_dir"] or user_cache_path("jaxstat")
    )
    if "://" not in str(chosen):  # JAX also takes a bucket's address
        chosen = Path(chosen).expanduser().absolute()
        chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(chosen))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return str(chosen)
