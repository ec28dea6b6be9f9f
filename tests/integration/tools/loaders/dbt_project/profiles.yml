config:
  send_anonymous_usage_stats: false
shop:
  target: test
  outputs:
    test:
      type: mysql
      server: 127.0.0.1
      port: "{{ env_var('PORT') | as_number }}"
      schema: models
      username: root
      password: ""
      ssl_disabled: true
