"""What a user does to a chart or a table, on its way from the browser to a callback.

A gesture is a trigger, since a component's state would come again at each remount. Even a trigger can come twice, with
a timer's tick and with its own message, so each has an id.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

import streamlit as st


def scope_of(view: str = "") -> str:
    """Names what is on screen. The browser sends it back with each gesture."""
    return f"{st.session_state.get('run')}/{view}"


def listeners(key: str, scope: str, **handlers: Callable[[Any], None]) -> dict[str, Any]:
    """The callbacks of the component with that key. A gesture that was made on another scope is dropped."""

    def listener(name: str) -> Callable[[], None]:
        def heard() -> None:
            gesture = st.session_state.get(key, {}).get(name)
            recent = st.session_state.setdefault("recent gestures", deque(maxlen=20))
            if gesture and gesture["scope"] == scope and gesture["id"] not in recent:
                recent.append(gesture["id"])
                handlers[name](gesture["value"])

        return heard

    return {f"on_{name}_change": listener(name) for name in handlers}
