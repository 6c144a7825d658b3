"""Serve the page: on loopback only, and with nothing sent anywhere else."""

import os
import sys
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any

from ...client.base import BaseClient
from ...core.errors import InputError
from ...core.imaging import images

HOST = "127.0.0.1"
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def serve_page(runner: BaseClient, port: int) -> None:
    """Until Ctrl-C. Uploads are kept in a private folder, which goes when the page does."""
    tasks = {name: runner.describe(name)["task"] for name in runner.models()}
    with tempfile.TemporaryDirectory(prefix="looktwice-ui-") as uploads:
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads)  # Read when gradio is imported.
        import gradio as gr
        from starlette.middleware import Middleware
        from starlette.middleware.base import BaseHTTPMiddleware
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from . import classify_tab, inspect_tab

        with gr.Blocks(title="looktwice", analytics_enabled=False, fill_width=True) as page:
            for title, tab in (("Inspect", inspect_tab), ("Classify", classify_tab)):
                if names := [name for name, task in tasks.items() if task == title.lower()]:
                    with gr.Tab(title):
                        tab.build(runner, names)
        # Another site could reach the page through a name of its own that resolves to this machine.
        guards = [Middleware(TrustedHostMiddleware, [HOST, "localhost"]), Middleware(BaseHTTPMiddleware, _keep_local)]
        try:
            page.launch(
                server_name=HOST,
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                quiet=True,
                prevent_thread_lock=True,
                enable_monitoring=False,
                footer_links=[],
                max_file_size=images.MAX_BYTES,
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # pyright: ignore
                app_kwargs={"middleware": guards},
            )
        except OSError as error:
            raise InputError(f"port {port} is in use or not allowed: choose another") from error
        print(f"Open http://{HOST}:{port}", file=sys.stderr)
        page.block_thread()


async def _keep_local(request: Any, answer: Callable[[Any], Awaitable[Any]]) -> Any:
    response = await answer(request)
    response.headers["Content-Security-Policy"] = POLICY
    return response
