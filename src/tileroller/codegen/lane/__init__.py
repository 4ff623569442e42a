"""The lane program: what one lane does, on virtual registers, for either vendor."""

from tileroller.codegen.lane.walk import lane_program

__all__ = ["lane_program"]
