"""Found only when Mooncake's wheel is not installed."""

raise ImportError("mooncake_go does not support Mooncake's REST service yet")
