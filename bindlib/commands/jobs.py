"""What Snakemake says of a build's jobs, through its interface for logger plugins."""

from dataclasses import dataclass, field
from logging import LogRecord
from types import ModuleType
from typing import Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry


@dataclass
class Jobs:
    done: int = 0
    total: int = 0
    running: dict[int, str] = field(default_factory=dict)  # each job's rule, in the order in which they began
    failed: dict[int, Any] = field(default_factory=dict)  # Snakemake's record of each job's last failure
    errors: list[str] = field(default_factory=list)  # Snakemake's own

    def take(self, record: Any) -> None:
        match getattr(record, "event", None):
            case LogEvent.RUN_INFO:
                self.total = record.stats["total"]
            case LogEvent.PROGRESS:
                self.done, self.total = record.done, record.total
            case LogEvent.JOB_INFO:
                self.running[record.jobid] = record.rule_name
                self.failed.pop(record.jobid, None)
            case LogEvent.JOB_FINISHED:
                self.running.pop(record.job_id, None)
            case LogEvent.JOB_ERROR if self.running.pop(record.jobid, None):  # each is logged again at the end
                self.failed[record.jobid] = record
            case LogEvent.ERROR:
                self.errors.append(record.getMessage())


def logger_flag(jobs: Jobs) -> str:
    """The flag with which Snakemake, in this process, keeps `jobs` up to date."""

    class LogHandler(LogHandlerBase):
        has_filter = True  # or a profile's `quiet` would hold events back
        has_formatter = needs_rulegraph = writes_to_file = writes_to_stream = False

        def emit(self, record: LogRecord) -> None:
            jobs.take(record)

    plugin = ModuleType("snakemake_logger_plugin_bindlib")
    vars(plugin).update(LogHandler=LogHandler)
    LoggerPluginRegistry().register_plugin(plugin.__name__, plugin)
    return "--logger=bindlib"
