"""Runs AMDGPU assembly text, and objects to whatever hardware leaves undefined."""

from tileroller.emulator.launch import Statistics
from tileroller.emulator.memory import Memory
from tileroller.emulator.program import Program

__all__ = ["Memory", "Program", "Statistics"]
