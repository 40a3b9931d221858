"""From graphs to kernel calls on buffers."""
