"""JAX: its 32-bit integers, its shardings, and the ranks that a sharding implies."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

from batchline import checks
from batchline.errors import UsageError
from batchline.loader.frameworks.base import Framework, narrowed, on_host
from batchline.loader.ranks import Ranks

_REMEDY = "JAX would wrap it. Set jax_enable_x64, or make the values smaller."


class Jax(Framework):
    """Transfers are asynchronous in JAX, which holds on to an array until it has been copied."""

    def __init__(self, device: Any) -> None:
        self._jax = jax = checks.installed("jax", 'to="jax"')
        self._device = device
        self._is_named = isinstance(device, jax.sharding.NamedSharding)
        self._spans_hosts = self._is_named and not device.is_fully_addressable
        if not (device is None or isinstance(device, jax.Device | jax.sharding.Sharding)):
            raise UsageError(
                f"device={device!r} is not a JAX device or sharding. "
                "Pass one of jax.local_devices(), or a NamedSharding."
            )
        self.divides_batches = self._is_named and (self._spans_hosts or len(self._own_blocks) > 1)

    def tensor(self, array: Any) -> Any:
        jax = self._jax
        if self._spans_hosts or not isinstance(array, jax.Array):
            array = on_host(array)
            if array.dtype.kind in "iu" and array.itemsize == 8:
                dtype = jax.dtypes.canonicalize_dtype(array.dtype)
                array = array if dtype.itemsize == 8 else narrowed(array, dtype, _REMEDY)
        device = self._sharding(array.ndim) if self._is_named else self._device
        if not self._spans_hosts:
            return jax.device_put(array, device)  # `asarray` would copy, and compile for each shape
        shape = (len(array) * len(self._shares), *array.shape[1:]) if array.ndim else ()
        return jax.make_array_from_process_local_data(device, array, shape)

    def ranks(self) -> Ranks | None:
        """Hosts that hold the same rows are one rank, and so load the same."""
        if not self._spans_hosts:
            return None
        return Ranks(self._shares.index(self._own_blocks), len(self._shares))

    def check(self, rows: int) -> None:
        if self._is_named and rows % (blocks := len(self._own_blocks)):
            raise UsageError(
                f"The sharding cuts this host's batch into {blocks} blocks, which {rows} rows "
                f"cannot fill equally. Make batch_size a multiple of {blocks}."
            )

    def _sharding(self, axes: int) -> Any:
        """The user's sharding, for a field that may have fewer axes than it names."""
        named = self._device
        if len(named.spec) <= axes:
            return named
        spec = self._jax.sharding.PartitionSpec(*named.spec[:axes])
        return self._jax.sharding.NamedSharding(named.mesh, spec, memory_kind=named.memory_kind)

    @functools.cached_property
    def _blocks(self) -> dict[int, list[int]]:
        """Each host's blocks of the batch axis, by where they start."""
        sharding, starts = self._sharding(1), defaultdict(set)
        for device, (rows,) in sharding.devices_indices_map((len(sharding.device_set),)).items():
            starts[device.process_index].add(rows.start or 0)
        return {host: sorted(blocks) for host, blocks in starts.items()}

    @property
    def _own_blocks(self) -> list[int]:
        if self._jax.process_index() not in self._blocks:
            raise UsageError("The sharding has no device of this host. Use a mesh that has one.")
        return self._blocks[self._jax.process_index()]

    @functools.cached_property
    def _shares(self) -> list[list[int]]:
        """The different sets of blocks that hosts hold, in rank order."""
        shares = sorted(map(list, set(map(tuple, self._blocks.values()))))
        blocks = [block for share in shares for block in share]
        if len(set(blocks)) < len(blocks) or len(set(map(len, shares))) > 1:
            raise UsageError(
                "The sharding gives hosts unequal or overlapping parts of the batch axis. "
                "Order the mesh so that any two hosts hold the same rows, or none in common."
            )
        return shares
