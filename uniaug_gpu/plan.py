"""The path under which pickles name `Plan`."""

from uniaug_gpu.core.plan import Plan

Plan.__module__ = __name__
