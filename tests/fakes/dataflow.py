"""Dataflow: Beam's runner translates each job, whose graph then runs on this machine."""

import traceback

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner, DataflowRuntimeException
from apache_beam.runners.portability.fn_api_runner import FnApiRunner


def intercept_dataflow_jobs(monkeypatch, environment, bundle_repeat):
    """Return a list that receives each job, and the error text of each failed one.

    The workers run in Beam's `environment`, and repeat each bundle `bundle_repeat` times.
    """
    jobs = []
    translate = DataflowRunner.run_pipeline

    def run_pipeline(runner, pipeline, options):
        is_dry_run = options.get_all_options()["dry_run"]
        options._all_options["dry_run"] = True
        result = translate(runner, pipeline, options)
        jobs.append(runner.job)
        if not is_dry_run:
            run_locally(runner.proto_pipeline)
        return result

    def run_locally(submitted):
        graph = beam_runner_api_pb2.Pipeline.FromString(submitted.SerializeToString())
        for submitted_environment in graph.components.environments.values():
            submitted_environment.CopyFrom(environment.to_runner_api(None))
        try:
            FnApiRunner(bundle_repeat=bundle_repeat).run_via_runner_api(graph, PipelineOptions([]))
        except Exception as error:
            error_text = "".join(traceback.format_exception(error))
            jobs.append(error_text)
            raise DataflowRuntimeException(f"State: FAILED, Error:\n{error_text}", None) from None

    monkeypatch.setattr(DataflowRunner, "run_pipeline", run_pipeline)
    return jobs
