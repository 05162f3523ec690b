"""The Hypothesis strategy for whole graphs."""

from contextlib import suppress

from hypothesis import strategies as st

from tests.fuzz import layers, operators
from tests.fuzz.graph import Graph
from tests.fuzz.oracle import Unsuitable

MOST_STEPS = 8
MOST_NODES = 50


@st.composite
def _step(draw, graph):
    """A strategy of its own, so that shrinking can delete it whole. A refused recipe keeps its start."""
    if len(graph.nodes) > MOST_NODES or (graph.nodes and draw(st.sampled_from(range(6))) == 0):
        return False
    with suppress(Unsuitable):
        graph.choose(*operators.RECIPES, *layers.RECIPES)(graph)
    return True


@st.composite
def cases(draw):
    graph = Graph(draw)
    for _ in range(MOST_STEPS):
        if not draw(_step(graph)):
            break
    return graph.finish()
