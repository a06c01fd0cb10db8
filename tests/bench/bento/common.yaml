# The start of every stage's config. The benchmark appends the stage's file and sets the variables.
http:
  address: ${ADMIN_LISTEN}
logger:
  level: WARN
metrics:
  none: {}
