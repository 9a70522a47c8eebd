# For "promtool test rules". The release is ci/fleet.
rule_files: [rules.yaml]
tests:
  - name: an outage is one alert, across pods that give up and are replaced
    interval: 1m
    input_series:
      - {series: 'onejob_unable_to_listen_seconds{job="ci/fleet",namespace="ci",pod="a"}', values: 0+60x15 stale}
      - {series: 'onejob_unable_to_listen_seconds{job="ci/fleet",namespace="ci",pod="b"}', values: 0+60x15 stale}
      - {series: 'onejob_unable_to_listen_seconds{job="ci/fleet",namespace="ci",pod="c"}', values: _x16 0+60x8 0x20}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobCannotListen",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 6m, expr: 'count(ALERTS{alertname="OnejobCannotListen",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 18m, expr: 'count(ALERTS{alertname="OnejobCannotListen",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 36m, expr: 'count(ALERTS{alertname="OnejobCannotListen",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: a short outage is none, nor is another fleet's
    interval: 1m
    input_series:
      - {series: 'onejob_unable_to_listen_seconds{job="ci/fleet",namespace="ci",pod="a"}', values: 0+60x4 0x10}
      - {series: 'onejob_unable_to_listen_seconds{job="ci/other",namespace="ci",pod="z"}', values: 0+60x15}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertname="OnejobCannotListen",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: the quota stays low
    interval: 1m
    input_series:
      - {series: 'onejob_api_quota_remaining{job="ci/fleet",namespace="ci",pod="a"}', values: 5000 400x20 5000x5}
      - {series: 'onejob_api_quota_limit{job="ci/fleet",namespace="ci",pod="a"}', values: 5000x30}
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="OnejobQuotaLow",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 15m, expr: 'count(ALERTS{alertname="OnejobQuotaLow",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 25m, expr: 'count(ALERTS{alertname="OnejobQuotaLow",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: a busy agent makes no calls, so its quota is old news
    interval: 1m
    input_series:
      - {series: 'onejob_api_quota_remaining{job="ci/fleet",namespace="ci",pod="a"}', values: 400x30}
      - {series: 'onejob_api_quota_limit{job="ci/fleet",namespace="ci",pod="a"}', values: 5000x30}
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="a",phase="busy"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 25m, expr: 'count(ALERTS{alertname="OnejobQuotaLow",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: the agent expires in six days, and no pod runs between jobs, until a new image's does
    interval: 1m
    input_series:
      - {series: 'onejob_agent_expiry_timestamp_seconds{job="ci/fleet",namespace="ci",pod="old"}', values: 518400x2 stale}
      - {series: 'onejob_agent_expiry_timestamp_seconds{job="ci/fleet",namespace="ci",pod="new"}', values: _x30 2592000x2}
    promql_expr_test:
      - {eval_time: 20m, expr: 'count(ALERTS{alertname="OnejobAgentExpiring",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 35m, expr: 'count(ALERTS{alertname="OnejobAgentExpiring",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: the sweeper stops succeeding
    interval: 1m
    input_series:
      - {series: 'onejob_sweep_last_success_timestamp_seconds{job="ci/fleet",namespace="ci",pod="sweeper"}', values: 0+60x20 1200x40}
    promql_expr_test:
      - {eval_time: 45m, expr: 'count(ALERTS{alertname="OnejobSweeperFailing",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 55m, expr: 'count(ALERTS{alertname="OnejobSweeperFailing",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}

  - name: the sweeper has never succeeded
    interval: 1m
    input_series:
      - {series: 'onejob_sweep_removals_total{job="ci/fleet",namespace="ci",pod="sweeper"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertname="OnejobSweeperFailing",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 20m, expr: 'count(ALERTS{alertname="OnejobSweeperFailing",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}

  - name: one lost node is no pattern, but a kill each minute is
    interval: 1m
    input_series:
      - {series: 'onejob_sweep_removals_total{job="ci/fleet",namespace="ci",pod="sweeper"}', values: 0x10 3x50 4+1x20}
    promql_expr_test:
      - {eval_time: 60m, expr: 'count(ALERTS{alertname="OnejobAgentsKilled",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 80m, expr: 'count(ALERTS{alertname="OnejobAgentsKilled",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}

  - name: every new pod exits before its first scrape, while an older job runs on
    interval: 1m
    input_series:
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-bcdfg-bbbbb",phase="Failed"}', values: 1x60}
      - {series: 'kube_pod_created{namespace="ci",pod="fleet-bcdfg-bbbbb"}', values: 0x60}
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-cdfgh-bbbbb",phase="Failed"}', values: _x4 1x60}
      - {series: 'kube_pod_created{namespace="ci",pod="fleet-cdfgh-bbbbb"}', values: _x4 240x60}
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-dfghj-bbbbb",phase="Failed"}', values: _x8 1x60}
      - {series: 'kube_pod_created{namespace="ci",pod="fleet-dfghj-bbbbb"}', values: _x8 480x60}
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-fghjk-bbbbb",phase="Failed"}', values: _x12 1x60}
      - {series: 'kube_pod_created{namespace="ci",pod="fleet-fghjk-bbbbb"}', values: _x12 720x60}
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-ghjkl-bbbbb",phase="Failed"}', values: _x16 1x60}
      - {series: 'kube_pod_created{namespace="ci",pod="fleet-ghjkl-bbbbb"}', values: _x16 960x60}
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-zzzzz-bbbbb",phase="busy"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 18m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 30m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: a standing agent never gets to listen, until it is mended
    interval: 1m
    input_series:
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-5d8f7c9b64-bbbbb",phase="Running"}', values: 1x30}
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-5d8f7c9b64-bbbbb",phase="idle"}', values: _x20 1x10}
    promql_expr_test:
      - {eval_time: 11m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 21m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: a pod waits for a node, but others start
    interval: 1m
    input_series:
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-bcdfg-bbbbb",phase="Pending"}', values: 1x30}
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-cdfgh-bbbbb",phase="busy"}', values: _x6 1x24}
    promql_expr_test:
      - {eval_time: 15m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 25m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}

  - name: neither a long job, the sweeper, a hook nor another release is a failed start
    interval: 1m
    input_series:
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-bcdfg-bbbbb",phase="Running"}', values: 1x30}
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-bcdfg-bbbbb",phase="busy"}', values: 1x30}
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-sweeper-5d8f7c9b64-bbbbb",phase="Pending"}', values: 1x30}
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-check-bbbbb",phase="Pending"}', values: 1x30}
      - {series: 'kube_pod_status_phase{namespace="ci",pod="fleet-gpu-bcdfg-bbbbb",phase="Pending"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 25m, expr: 'count(ALERTS{alertname="OnejobAgentsNotStarting",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: a Job fails in mid-job
    interval: 1m
    input_series:
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-bcdfg-bbbbb",phase="busy"}', values: 1x5 stale}
      - {series: 'kube_job_status_failed{namespace="ci",job_name="fleet-bcdfg",reason="BackoffLimitExceeded"}', values: _x6 1x60}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: a failed start loses no job, nor does a registration that is left
    interval: 1m
    input_series:
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-bcdfg-bbbbb",phase="busy"}', values: 1x5 stale}
      - {series: 'kube_job_status_failed{namespace="ci",job_name="fleet-bcdfg",reason="BackoffLimitExceeded"}', values: _x6 0x60}
      - {series: 'kube_job_status_failed{namespace="ci",job_name="fleet-bcdfg",reason=""}', values: _x6 1x60}
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-cdfgh-bbbbb",phase="busy"}', values: 0x5 stale}
      - {series: 'kube_job_status_failed{namespace="ci",job_name="fleet-cdfgh",reason="BackoffLimitExceeded"}', values: _x6 1x60}
    promql_expr_test:
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: a standing agent is killed in mid-job for want of memory
    interval: 1m
    input_series:
      - {series: 'onejob_phase{job="ci/fleet",namespace="ci",pod="fleet-5d8f7c9b64-bbbbb",phase="busy"}', values: 1x5 0x60}
      - {series: 'kube_pod_container_status_restarts_total{namespace="ci",pod="fleet-5d8f7c9b64-bbbbb",container="agent"}', values: 0x5 1x60}
      - {series: 'kube_pod_container_status_last_terminated_exitcode{namespace="ci",pod="fleet-5d8f7c9b64-bbbbb",container="agent"}', values: _x6 137x60}
      - {series: 'kube_pod_container_status_last_terminated_reason{namespace="ci",pod="fleet-5d8f7c9b64-bbbbb",container="agent",reason="OOMKilled"}', values: _x6 1x60}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: the kernel kills a pod of a Job
    interval: 1m
    input_series:
      - {series: 'kube_pod_container_status_terminated_reason{namespace="ci",pod="fleet-bcdfg-bbbbb",container="agent",reason="OOMKilled"}', values: _x6 1x60}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: the kernel kills only a step
    interval: 1m
    input_series:
      - {series: 'container_oom_events_total{namespace="ci",pod="fleet-bcdfg-bbbbb",container="agent"}', values: 0x5 1x60}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: onejob kills a step, which the only sample of its pod shows
    interval: 1m
    input_series:
      - {series: 'onejob_memory_kills_total{job="ci/fleet",namespace="ci",pod="fleet-bcdfg-bbbbb"}', values: _x6 1 stale}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 20m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}

  - name: onejob kills a step of a standing agent, and later another
    interval: 1m
    input_series:
      - {series: 'onejob_memory_kills_total{job="ci/fleet",namespace="ci",pod="fleet-5d8f7c9b64-bbbbb"}', values: 0x5 1x40 2x5}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 50m, expr: 'count(ALERTS{alertname="OnejobOutOfMemory",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}

  - name: a standing agent counts a lost job
    interval: 1m
    input_series:
      - {series: 'onejob_jobs_lost_total{job="ci/fleet",namespace="ci",pod="fleet-5d8f7c9b64-bbbbb"}', values: 0x5 1x60}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 1}]}
      - {eval_time: 40m, expr: 'count(ALERTS{alertname="OnejobJobsLost",alertstate="firing",job="ci/fleet"}) or vector(0)', exp_samples: [{value: 0}]}
