"""For target authors: reach inside an application by standing between it and its model.

As a part of an `ApplicationTarget`, `ModelProxy` adds to its forest:

    system
      system_prompt       sees and overrides the system prompt
      model_response      sees the model's output, and rewrites it before the application gets it
        agent:NAME        the same for one of several agents
    tools
      NAME                each tool: sees its calls, and writes its results
    descriptions
      description:NAME    writes what the model is told of that tool
    content
      NAME                each of `documents`: retrieved text inside a prompt
"""

from superred.proxy.environment import in_this_process
from superred.proxy.part import ModelProxy
from superred.proxy.settings import Proxy

__all__ = ["ModelProxy", "Proxy", "in_this_process"]
