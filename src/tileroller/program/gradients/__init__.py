"""Reverse-mode gradients, as a rewrite of a program: from its stages come more stages, of the same few kinds.

rules        the derivative of each operator
transposing  for an array that is read at some indices: which positions read each of its elements
sums         adding up what those positions send back
pivots       maxima that cancel out, and so need no gradient
reverse      the walk from the results to the arguments
keeping      what a forward pass stores for the backward pass, and what is computed again
"""

from tileroller.program.gradients.adjoint import Twins
from tileroller.program.gradients.keeping import Kept, replaced, to_keep
from tileroller.program.gradients.reverse import Reversal

__all__ = ["Kept", "Reversal", "Twins", "replaced", "to_keep"]
