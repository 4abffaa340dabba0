"""A pass's nodes, sequence by sequence, and what the verifier must be told about them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...spec.passes import Node
from ..drafting.interface import Guess
from ..drafting.tree import paths_of
from .offsets import offset_words
from .slots import Slot
from .tables import Masks, Tables


@dataclass(kw_only=True)
class Share:
    """A slot's nodes in one pass: known tokens, then guesses."""

    slot: Slot
    first: int
    known: list[int]
    guesses: Sequence[Guess] = ()

    @property
    def root(self) -> int:
        """The node that the guesses follow."""
        return self.first + len(self.known) - 1

    @property
    def span(self) -> slice:
        return slice(self.first, self.root + 1 + len(self.guesses))

    @property
    def wants_logits(self) -> bool:
        return self.slot.job.wants_logits(len(self.slot.cache.tokens) + len(self.known) - 1)

    def nodes(self) -> list[Node]:
        seed, root = self.slot.job.seed, self.root
        nodes, make = self.slot.cache.chain(self.known, self.first, seed), Node.trusted
        for token, parent in self.guesses:
            index = root if parent is None else root + 1 + parent
            nodes.append(make(token=token, parent=index, seed=seed))
        return nodes

    def foreseeing_nodes(self) -> list[Node]:
        """For a multi-token layer. Nobody needs the sample of a node whose next token is known."""
        nodes, following = self.nodes(), self.slot.pending[1 : 1 + len(self.known)]
        told = zip(nodes, following, strict=False)
        return [replace(x, foreseen=True, seed=y) for x, y in told] + nodes[len(following) :]


def update_histories(shares: Sequence[Share], tables: Tables) -> None:
    caches = [x.slot.cache for x in shares if x.slot.job.sampler.penalises]
    if caches:
        tables.histories.update({cache.history: cache.tokens for cache in caches})


def update_offsets(shares: Sequence[Share], tables: Tables) -> int:
    """Returns how many there are."""
    entries = [x.slot.job.terms.entries(x.root, x.guesses) for x in shares if x.slot.job.terms]
    if count := sum(len(tokens) for tokens, _, _ in entries):
        tables.offsets.update(offset_words(entries))
    return count


def masked_nodes(shares: Sequence[Share], nodes: Sequence[Node], masks: Masks) -> list[Node] | None:
    """Each with its mask, or None if no sequence has a grammar.

    A guess that the grammar forces cannot fail, so its parent needs no mask.
    """
    if not any(share.slot.job.constraint for share in shares):
        return None
    wanted: list[bytes | None] = [None] * len(nodes)
    forced = set[int]()
    for share in shares:
        if constraint := share.slot.job.constraint:
            paths = [(), *paths_of(share.guesses)]
            for node, path in enumerate(paths, share.root):
                follower = (*path, *constraint.forced(path)[:1])
                if path and follower != path and follower in paths and not share.wants_logits:
                    forced.add(share.root + paths.index(follower))
                else:
                    wanted[node] = constraint.mask(path)
    return [
        Node.trusted(
            **vars(node) | {"mask": masks.number_of(mask), "forced": node.forced or n in forced}
        )
        for n, (node, mask) in enumerate(zip(nodes, wanted, strict=True))
    ]
