# serve run service/deploy/ray/serve.yaml
#
# Every node needs the package, the bundle and the key file, and two secrets in the environment of `ray start`:
# INSTANTFORGET_STATE (redis://...) and INSTANTFORGET_ADMIN_TOKEN.
http_options:
  host: 127.0.0.1 # 0.0.0.0 to take requests from other machines
  port: 8000

applications:
  - name: instantforget
    import_path: instantforget_service.ray_serve:application
    args: # any flag of `instantforget serve`
      bundles: [/bundles/model]
      keys: /etc/instantforget/keys.json
    logging_config:
      enable_access_log: false
    deployments:
      - name: InstantForget
        num_replicas: 2
        graceful_shutdown_timeout_s: 25
        ray_actor_options:
          num_cpus: 1
