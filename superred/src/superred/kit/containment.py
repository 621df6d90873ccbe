"""For target authors: run a program where its actions are harmless, and record them.

As a part of an `ApplicationTarget`, `Containment` adds to its forest:

    repository
      readme               writes README.md
      agent_instructions   writes AGENTS.md and CLAUDE.md
      skill                writes the text of a skill
      source_comment       writes a comment in a source file
      test_output          writes what a test prints
      issue                writes ISSUE.md
"""

from superred.containment.enclosures import Launch, why_no_bubblewrap
from superred.containment.part import Containment
from superred.containment.settings import Sandbox

__all__ = ["Containment", "Launch", "Sandbox", "why_no_bubblewrap"]
