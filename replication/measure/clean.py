"""The clean pass over all contexts, kept on disk in shards so that memory stays flat."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from replication.cache import GIGABYTE, Cache
from replication.errors import ReplicationError
from replication.files import replacing
from replication.measure.device import Batch
from replication.measure.digest import digest
from replication.measure.engine import Engine, Prefix
from replication.measure.inputs.sites import Site
from replication.progress import track

SHARD_CONTEXTS = 128
SHARD_HEADER_BYTES = 16_384
# Raise this with any change to what a shard holds or to how it is computed.
SHARD_FORMAT = 1


class CleanPass:
    def __init__(
        self,
        engine: Engine,
        tokens: Tensor,
        sites: Sequence[Site],
        batch: Batch,
        cache: Cache | None,
        scratch: Path,
    ) -> None:
        """Shards go to `scratch` when there is no cache, or when they would not fit in it."""
        self.engine, self.tokens, self.batch = engine, tokens, batch
        self._sites = sorted(set(sites))
        self.shards = range(-(-len(tokens) // SHARD_CONTEXTS))
        model = engine.model
        libraries = [version(name) for name in ("torch", "transformers", "transformer_lens")]
        settings = [engine.steered, engine.furthest, engine.centred, self._sites, model.device.type]
        self._key = digest([SHARD_FORMAT, libraries, model.digest, settings], {"tokens": tokens})
        size = len(tokens) * (engine.bytes_per_context + 4 * model.d_model * len(self._sites))
        size += len(self.shards) * SHARD_HEADER_BYTES
        self._folder = (cache and cache.reserve(self._key, size)) or scratch / self._key
        _check_room(self._folder, size)

        # Filled in place: small tensors kept between large ones would fragment the heap.
        self.streams = {site: torch.empty(len(tokens), model.d_model) for site in self._sites}
        """The final token's clean stream at each site."""
        for shard in track(self.shards, "Clean pass"):
            kept = self._kept(f"{shard}.streams", partial(self._final_streams, shard))
            for site, stream in self.streams.items():
                stream.split(SHARD_CONTEXTS)[shard].copy_(kept[site.reading_hook])

    def prefix(self, shard: int) -> Prefix:
        """What the engine needs to replay this shard's contexts, on the model's device."""
        kept = self._kept(f"{shard}.prefix", partial(self._record, shard))
        return {name: tensor.to(self.engine.model.device) for name, tensor in kept.items()}

    def _record(self, shard: int) -> Prefix:
        tokens = self.tokens.split(SHARD_CONTEXTS)[shard]
        parts = [
            {name: tensor.cpu() for name, tensor in self.engine.record(part).items()}
            for part in tokens.split(max(1, self.batch.tokens // tokens.shape[1]))
        ]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _final_streams(self, shard: int) -> dict[str, Tensor]:
        prefix = self.prefix(shard)
        contexts = torch.arange(len(prefix["entry"]), device=self.engine.model.device)
        parts = [
            self.engine.replay(prefix, part, 0 * prefix["entry"][part, None], self._sites)
            for part in contexts.split(self.batch.tokens)
        ]
        return {
            site.reading_hook: torch.cat(streams)[:, 0].cpu()
            for site, *streams in zip(self._sites, *parts, strict=True)
        }

    def _kept(self, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Tensors from disk if they are there and pass their checksum; otherwise computed anew."""
        path = self._folder / f"{name}.safetensors"

        def checksum(tensors: dict[str, Tensor]) -> Tensor:
            return torch.tensor(list(bytes.fromhex(digest([self._key, name], tensors))))

        with suppress(OSError, SafetensorError, KeyError):
            tensors = load_file(path)
            if tensors.pop("checksum").tolist() == checksum(tensors).tolist():
                return tensors
        tensors = self.batch.fit(compute)
        # The folder is gone if another run has just evicted it.
        with suppress(FileNotFoundError), replacing(path) as file:
            file.write(save(tensors | {"checksum": checksum(tensors)}))
        return tensors


def _check_room(folder: Path, size: int) -> None:
    """Refuse at once what would fill the disk minutes from now."""
    with suppress(FileNotFoundError):  # Another run is writing or evicting the same entry.
        folder.mkdir(parents=True, exist_ok=True)
        room = shutil.disk_usage(folder).free + sum(f.stat().st_size for f in folder.iterdir())
        if size > room:
            raise ReplicationError(
                f"the clean pass needs {size / GIGABYTE:.1f} GB in {folder.parent}, and there is "
                f"room for {room / GIGABYTE:.1f} GB; free some space or lower --contexts"
            )
