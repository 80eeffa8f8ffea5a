"""Fusing layers with the loops round them, by running them all on one tile at a time.

A group's steps treat equal parts of their tensors independently: some samples, or some rows of a
matrix product. One thread takes a tile through all of them. So a normalisation and its activation
are applied on the way into a layer, and statistics and residual sums on the way out, while the tile
is in that thread's cache. What only the group reads never leaves it, such as attention's scores.

This file chooses the members. `tiles.py` chooses their tiles, and `grouping.py` writes the group.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from convgen.network.ir.groups import FusionGroup
from convgen.network.ir.loops import Fused, Loop
from convgen.network.ir.operations import Contraction, Convolution, MatMul, Pack, Step
from convgen.network.ir.tensors import Tensor
from convgen.network.passes import tiles
from convgen.network.passes.grouping import grouped
from convgen.network.passes.tiles import largest, touched, uncut

#: Smaller tensors stay in the cache from one step to the next anyway.
_LARGE = 2**18

_MOST_STEPS = 24

#: A step does not join a group if that makes the tiles so many times too large.
_SPOILED = 4


def tiled(
    steps: Sequence[Fused], kept: Collection[Tensor], batch: int
) -> list[Fused | FusionGroup]:
    """The same steps, in groups where that pays. `batch` is 1 unless a smaller one has to work."""
    users = Counter(tensor for step in steps for tensor in {*step.reads, *step.writes})
    users.update(kept)
    result: list[Fused | FusionGroup] = []
    draft = _Draft(batch)
    for step in steps:
        if not draft.takes(step):
            successor = draft.successor(step)
            result += draft.finished(users)
            draft = successor
            if not draft.takes(step):
                result += draft.finished(users)
                draft = _Draft(batch)
                result += [] if draft.takes(step) else [step]
    return result + draft.finished(users)


@dataclass
class _Draft:
    """A group that is growing. Small steps in its way go before it, or wait until after it."""

    batch: int
    members: list[Fused] = field(default_factory=list)
    before: list[Fused] = field(default_factory=list)
    after: list[Fused] = field(default_factory=list)

    def takes(self, step: Fused) -> bool:
        """Find the step a place in the group or beside it, if it has one."""
        self._make_room_for(step)
        follows = [member for member in self.members if _shared(step, member)]
        waits = any(_shared(step, other) for other in self.after)
        waits |= any(_needs_whole(step, member) for member in follows)
        is_small = isinstance(step, Pack) or (
            largest(step) < _LARGE and not isinstance(step, Contraction)
        )
        if not waits and (follows or not is_small) and self._fits(step):
            self.members.append(step)
        elif is_small or self._can_go_first(step, waits or bool(follows)):
            (self.after if waits or follows else self.before).append(step)
        else:
            return False
        return True

    def _make_room_for(self, step: Fused) -> None:
        """Loops that `step` needs all of go before the group, if no other member cares."""
        for member in [it for it in self.members if _needs_whole(step, it)]:
            others = [it for it in self.members if it is not member]
            if (
                others
                and isinstance(member, Loop)
                and not any(_shared(member, it) for it in others)
            ):
                self.members.remove(member)
                self.before.append(member)

    def _can_go_first(self, step: Fused, is_bound: bool) -> bool:
        """Ending the group here would store more than the loop `step` does."""
        held = max((t.size for member in self.members[-1:] for t in member.writes), default=0)
        return isinstance(step, Loop) and not is_bound and 2 * step.size <= held

    def _fits(self, step: Fused) -> bool:
        members = [*self.members, step]
        if len(members) > _MOST_STEPS or not tiles.chosen(members, self.batch):
            return False
        if isinstance(step, Contraction) and largest(step) < _LARGE:
            return False
        apart = max(tiles.tile_size(it, self.batch) for it in (self.members, [step]))
        if self.members and tiles.tile_size(members, self.batch) > max(_SPOILED, 2 * apart):
            return False
        # Whole samples are tiles too large for several layers to stay in the cache.
        layers = {
            replace(member.form, result="") if isinstance(member, Convolution) else MatMul
            for member in members
            if isinstance(member, Contraction)
        }
        return len(layers) <= 1

    def successor(self, step: Fused) -> _Draft:
        """A draft for `step`, which gets the last members if they only make its operands."""
        given: list[Fused] = []
        while isinstance(step, Contraction) and self.members:
            last = self.members[-1]
            is_store = isinstance(last, Loop) and not uncut(last).intersection(last.writes)
            if not is_store or any(_shared(last, other) for other in self.after):
                break
            if not set(last.writes) <= {t for reader in (step, *given) for t in reader.reads}:
                break
            given.insert(0, self.members.pop())
        return _Draft(self.batch, given)

    def finished(self, users: Counter[Tensor]) -> list[Fused | FusionGroup]:
        """The steps, with a group for each set of members that share something."""
        steps: list[Fused | FusionGroup] = [*self.before]
        for members in _connected(self.members):
            group = grouped(members, self.batch, users) if len(members) > 1 else None
            steps += [group] if group else members
        return [*steps, *self.after]


def _connected(members: Sequence[Fused]) -> list[list[Fused]]:
    """Sets of which each has its own tensors, weights aside. So they can run one after another."""
    sets: list[set[Fused]] = []
    for member in members:
        own = touched(member) - uncut(member)
        met = [it for it in sets if any(own & touched(m) or _shared(member, m) for m in it)]
        sets = [it for it in sets if it not in met] + [{member}.union(*met)]
    return [[member for member in members if member in it] for it in sets]


def _shared(first: Step, second: Step) -> set[Tensor]:
    """The tensors that fix the order of two steps."""
    return touched(first) & touched(second) & {*first.writes, *second.writes}


def _needs_whole(first: Fused, second: Fused) -> bool:
    """Whether one of them has to be done with all its tiles before the other can start."""
    return bool(_shared(first, second) & (uncut(first) | uncut(second)))
