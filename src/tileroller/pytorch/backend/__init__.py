"""The back end of `torch.compile`.

    TorchDynamo's graph
       |  entry, operators, decompositions   AOTAutograd traces it, forward and backward, to ATen's operators
       |  recomputation                      chooses what the forward pass keeps for the backward pass
    ATen graph
       |  tidying, kernel_calls, support     finds a rule for each node, or a reason to leave it to PyTorch
       |  placement, regions                 chooses which values are stored, and which of those share a kernel
       |  formulas, rules                    says each region in the language of kernels; equal ones are one kernel
    steps                                    kernels, views and PyTorch's operators, run in order
"""

from tileroller.pytorch.backend.entry import compile_graph
from tileroller.pytorch.backend.report import GraphReport

__all__ = ["GraphReport", "compile_graph"]
