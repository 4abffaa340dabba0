"""The repetition penalty. Twin of rtl/verify/penalty.py."""

import numpy as np

from ..spec.numbers import Reals, float_value
from ..spec.passes import Pass
from ..spec.sampling import HISTORY, history_bytes
from .arithmetic import multiply
from .memory import Memory


def penalise(logits: Reals, request: Pass, memory: Memory) -> Reals:
    """Each node's logits for its sequence's history, its ancestors' tokens and its own."""
    vocab, penalty = logits.shape[1], request.penalty
    table = memory.read(penalty.histories & ~3, history_bytes(vocab)).view(HISTORY)[:vocab]
    seen = np.zeros(logits.shape, bool)
    for index, node in enumerate(request.nodes):
        seen[index] = table >> node.history & 1 if node.root else seen[node.parent]
        seen[index, node.token : node.token + 1] = True
    positive, negative = (abs(float_value(x)) for x in (penalty.positive, penalty.negative))
    chosen, penalised = logits[seen], logits.copy()
    penalised[seen] = multiply(chosen, np.where(chosen < 0, negative, positive))
    return penalised
