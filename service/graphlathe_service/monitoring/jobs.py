"""A log line for each job that ends."""

import logging

from graphlathe_service.jobs.job import Job


def log_job(job: Job) -> None:
    fields = {"job": job.id[:8], "command": job.command, "state": job.state}  # the whole id opens the job's files
    if job.error:
        fields["problem"] = job.error.type
    logging.getLogger("graphlathe.jobs").info("job %s %s", fields["job"], job.state, extra={"fields": fields})
