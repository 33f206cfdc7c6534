"""The least work that answers some rows: a tree of tokens, each of which runs through only some blocks.

Prompts that begin alike share their *clean* nodes. A row adds a *branch*: a copy of its
prompt from the first token that an edit touches, born at the first layer that one touches. Everything
before a branch is unchanged, so the branch attends to the clean nodes there.

Two prompts, "a b c" and "a b d", in a model of four blocks. One row patches c at layer 2, and another
patches b of the second prompt at layer 1. The numbers are nodes, and an arrow is "attends to":

    clean     a0 ← b1 ← c2        c2 runs in blocks 0 and 1, only to give its state to its branch
               ↑    ↑ ↖ d3        d3 in block 0
    branches   │    c4            born at layer 2 as a copy of c2, then overwritten; its anchor is b1
               b5 ← d6            born at layer 1 as copies of b1 and d3; b5 is the root, a0 the anchor

    node     0  1  2  3  4  5  6
    twin     0  1  2  3  2  1  3
    anchor   0  1  2  3  1  0  0
    root     0  1  2  3  4  5  5
    birth    0  0  0  0  2  1  1
    depth    3  3  2  1  4  3  4    in the last block only the keys and values of a0, b1 and b5 are needed
"""

from dataclasses import dataclass

import numpy as np

from bindlib.engine.rows import NONE, Record, Rows


@dataclass(frozen=True)
class Forest:
    """Clean nodes come first, in depth-first order, so a clean node k's subtree is k ≤ i < end[k]."""

    n_clean: int
    token: np.ndarray
    position: np.ndarray
    end: np.ndarray  # 0 in a branch
    twin: np.ndarray  # the clean node that a branch node copies; a clean node's is itself
    anchor: np.ndarray  # the last clean node that a node attends to
    root: np.ndarray  # the first node of its branch; a clean node's is itself
    birth: np.ndarray  # it runs through the blocks birth ≤ b < depth
    depth: np.ndarray
    needed: np.ndarray  # later tokens attend to it in the blocks b < needed
    paths: np.ndarray  # [prompt, position] → clean node
    path_of: np.ndarray  # row → its prompt in `paths`
    first: np.ndarray  # row → where its branch begins
    branch: np.ndarray  # row → its branch's root

    def __len__(self) -> int:
        return len(self.token)

    def nodes(self, row: np.ndarray, position: np.ndarray) -> np.ndarray:
        """The node that holds a position of a row's prompt, in that row's run."""
        beyond = position - self.first[row]
        return np.where(beyond >= 0, self.branch[row] + beyond, self.paths[self.path_of[row], position])

    def parents(self) -> np.ndarray:
        """The node of the token before each node's; NONE at a prompt's start."""
        nodes = np.arange(len(self))
        parent = np.where(nodes == self.root, self.anchor, nodes - 1)
        is_new = np.diff(self.paths, axis=0, prepend=NONE) != 0  # a path's padding repeats the one before
        parent[self.paths[is_new]] = np.c_[np.full(len(self.paths), NONE), self.paths[:, :-1]][is_new]
        return parent


def new_tokens(tokens: np.ndarray) -> np.ndarray:
    """[prompt, position]: whether a token lies past what its prompt shares with the one before."""
    differs = np.ones(tokens.shape, bool)
    differs[1:] = np.logical_or.accumulate(tokens[1:] != tokens[:-1], axis=1)
    return differs & (tokens != NONE)


def grow(tokens: np.ndarray, rows: Rows, n_layers: int) -> Forest:
    prompts, path_of = np.unique(rows.prompt, return_inverse=True)
    tokens = tokens[prompts]
    fresh, valid = new_tokens(tokens), tokens != NONE
    count = np.cumsum(fresh).reshape(tokens.shape)
    paths, n_clean = np.maximum.accumulate(np.where(fresh, count - 1, NONE), axis=0), int(count[-1, -1])

    def per_node(per_token: np.ndarray) -> np.ndarray:
        most = np.zeros(n_clean, np.int64)
        np.maximum.at(most, paths[valid], np.broadcast_to(per_token, valid.shape)[valid])
        return most

    # How many blocks each row needs, and where it reads them.
    records = [rows.record == Record.LOGITS, rows.record == Record.STATES]
    stop = np.select(records, [n_layers, rows.read_layer], rows.read_layer + 1)
    at_end = np.isin(rows.record, (Record.LOGITS, Record.ATTENTION))[:, None]
    read = np.hstack([np.where(at_end, rows.last[:, None], NONE), np.where(at_end, NONE, rows.read_positions)])

    first = rows.first_touched
    born = np.minimum(rows.first_layer, np.where(rows.record == Record.LOGITS, n_layers, rows.read_layer))
    size = rows.last + 1 - first
    branch = n_clean + np.cumsum(size) - size
    owner = np.repeat(np.arange(len(rows)), size)
    position = first[owner] + n_clean + np.arange(len(owner)) - branch[owner]

    # A clean token runs as deep as it is read or copied, and is attended to by all that follows it.
    own = np.zeros(tokens.shape, np.int64)
    row, item = np.nonzero((read != NONE) & (read < first[:, None]))
    np.maximum.at(own, (path_of[row], read[row, item]), stop[row])
    np.maximum.at(own, (path_of[owner], position), born[owner])
    demand = own.copy()
    np.maximum.at(demand, (path_of[owner], first[owner]), stop[owner])
    later = np.zeros_like(own)
    later[:, :-1] = np.maximum.accumulate(demand[:, :0:-1], axis=1)[:, ::-1]
    needed = per_node(later)

    clean, twin = np.arange(n_clean), paths[path_of[owner], position]
    anchor = np.where(first > 0, paths[path_of, first - 1], NONE)
    is_read = (read[owner] == position[:, None]).any(axis=1)
    return Forest(
        n_clean=n_clean,
        token=tokens[fresh][np.r_[clean, twin]].astype(np.int64),
        position=np.r_[np.nonzero(fresh)[1], position],
        end=np.r_[per_node(count[:, -1:]), np.zeros_like(owner)],
        twin=np.r_[clean, twin],
        anchor=np.r_[clean, anchor[owner]],
        root=np.r_[clean, branch[owner]],
        birth=np.r_[np.zeros_like(clean), born[owner]],
        depth=np.r_[np.maximum(per_node(own), needed - 1), stop[owner] - ~is_read],
        needed=np.r_[needed, stop[owner]],
        paths=paths,
        path_of=path_of,
        first=first,
        branch=branch,
    )


def packs(tokens: np.ndarray, rows: Rows, budget: int) -> list[np.ndarray]:
    """Split rows so that each part's forest has about `budget` nodes at most."""
    order = np.argsort(rows.prompt, kind="stable")
    prompts, starts = np.unique(rows.prompt[order], return_index=True)
    cost = (rows.last + 1 - rows.first_touched)[order]
    cost[starts] += new_tokens(tokens[prompts]).sum(axis=1)
    total = np.cumsum(cost)
    share = -(-total[-1] // -(-total[-1] // budget))  # equal parts, rather than a small last one
    return np.split(order, np.flatnonzero(np.diff((total - 1) // share)) + 1)
