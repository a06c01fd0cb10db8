# Values for the prometheus-adapter Helm chart, which serves the converters' autoscaler its metric.
rules:
  external:
    - seriesQuery: hookmill_workers_needed{namespace!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
      # Every process reports the same cluster-wide figure, so a sum would grow with each pod added.
      metricsQuery: max by (stage) (<<.Series>>{<<.LabelMatchers>>})
