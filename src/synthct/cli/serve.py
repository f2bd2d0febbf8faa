"""`synthct serve`."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from synthct.cli.options import PRINTING, Printing
from synthct.cli.output import log_to_stderr, show, show_lines, show_table
from synthct.core.errors import InputError

if TYPE_CHECKING:
    from synthct.node.jobs import Job
    from synthct.node.service import Node


def serve(
    config: Path | None = None,
    /,
    *,
    example: bool = False,
    check: bool = False,
    jobs: bool = False,
    release: int | None = None,
    discard: int | None = None,
    common: Printing = PRINTING,
) -> int:
    """Run a DICOM node: receive a scan, and send its sCT.

    Args:
        config: The node's TOML file.
        example: Write a commented example configuration. If no file is named, print it.
        check: Test the configuration, its models and its destinations, and exit.
        jobs: List the jobs, and exit.
        release: Allow the held sCT of this job to be sent, and exit.
        discard: Discard this job or planning CT, and exit.
    """
    from synthct import node

    json = common.json
    if example + check + jobs + (release is not None) + (discard is not None) > 1:
        raise InputError("Give only one of --example, --check, --jobs, --release and --discard.")
    if example:
        _give_example(config, json=json)
    elif config is None:
        raise InputError(
            "Give a configuration file. `synthct serve node.toml --example` writes one."
        )
    elif check:
        checkup = node.check(config)
        rows = [(each.name, each.status, each.message) for each in checkup.checks]
        show(checkup, lambda _: show_table(("Check", "Result", "Finding"), rows), json=json)
        return InputError.exit_status if checkup.verdict == "fail" else 0
    elif jobs:
        show(node.list_jobs(config), _show_jobs, json=json)
    elif release is not None:
        show(node.release(config, release), lambda job: _show_jobs([job]), json=json)
    elif discard is not None:
        show(node.discard(config, discard), lambda job: _show_jobs([job]), json=json)
    else:
        _run(config, common)
    return 0


def _give_example(path: Path | None, *, json: bool) -> None:
    from synthct.node.config import EXAMPLE
    from synthct.storage.staging import replacing

    shown = text = EXAMPLE.read_text(encoding="utf-8")
    if path:
        if path.exists():
            raise InputError(f"{path} already exists. Name a new file for the example.")
        with replacing(path) as partial:
            partial.write_bytes(text.encode())
        shown = f"Wrote {path}. Edit it, and then try it with --check.\n"
    show({"example": text}, lambda _: print(shown, end=""), json=json)


def _run(config: Path, common: Printing) -> None:
    from synthct.node.service import serve

    logging.raiseExceptions = False  # A failed write would print the error that was being logged.
    with (
        log_to_stderr("synthct" if common.verbose else "synthct.node"),
        serve(config) as node,
        contextlib.suppress(KeyboardInterrupt),
    ):
        show(node, _show_node, json=common.json)
        sys.stdout.flush()
        node.wait()


def _show_node(node: Node) -> None:
    show_lines(
        f"{node.ae_title} listens on {node.address}, port {node.port}. Stop it with Ctrl+C.",
        f"Status page: {node.status_url}",
    )


def _show_jobs(jobs: Sequence[Job]) -> None:
    rows = [
        (
            *(job.id, job.patient_id, f"{job.modality} {job.description}", job.state, job.verdict),
            " ".join([job.reason, *(delivery.error for delivery in job.undelivered)]).strip(),
        )
        for job in jobs
    ]
    show_table(("Job", "Patient ID", "Series", "State", "Verdict", "Details"), rows)
