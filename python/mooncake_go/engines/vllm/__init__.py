"""A KV connector for vLLM that keeps several blocks in each object, and reads parts of them.

vLLM makes one connector in its scheduler, which looks prompts up and plans transfers, and one in
each worker, which moves the bytes. Both call the store only from threads of their own.
"""

from ._connector import MooncakeGoConnector

__all__ = ["MooncakeGoConnector"]
