"""Celery's tasks, with their results through the broker too. URL names that."""

import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import time
import unittest

import celery

app = celery.Celery("with_celery", broker=os.environ["URL"], backend="rpc://")
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1)


@app.task
def add(first, second):
    return first + second


@app.task
def clock():
    return time.time()


@app.task(bind=True)
def flaky(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0.1)
    return task.request.retries


@app.task(bind=True)
def fatal_once(task, marker):
    marker = pathlib.Path(marker)
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return task.request.delivery_info["redelivered"]


class Tasks(unittest.TestCase):
    def start_worker(self):
        command = [sys.executable, "-B", "-m", "celery", "-A", "with_celery", "worker"]
        worker = subprocess.Popen([*command, "--pool=solo", "--task-events"])
        self.addCleanup(worker.wait)
        self.addCleanup(worker.kill)
        return worker

    def test_results_retries_countdowns_and_a_killed_worker(self):
        with tempfile.TemporaryDirectory() as directory:
            fatal = fatal_once.delay(f"{directory}/marker")
            self.assertEqual(self.start_worker().wait(60), -signal.SIGKILL)
            self.start_worker()
            self.assertIs(fatal.get(60), True)
        began = time.time()
        later = clock.apply_async(countdown=1)
        self.assertEqual(add.delay(2, 3).get(30), 5)
        self.assertEqual(flaky.delay().get(30), 2)
        self.assertGreaterEqual(later.get(30), began + 1)
        self.assertEqual(len(app.control.ping(timeout=30, limit=1)), 1)
