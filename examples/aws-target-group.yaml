# A service behind an AWS load balancer, in a target group of type `ip` that usher alone fills.
# The router's node needs the AWS CLI, a region and credentials. See docs/routers/exec-router.md.
name: shop
vars:
  group: arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/shop/0123456789abcdef

services:
  web:
    run: exec ./web --port "$PORT"
    replicas: 3
    port: 8080
    ready: {http: /healthz}
    drain: {deadline: 90s} # longer than the group's deregistration delay

routers:
  front:
    service: web
    env: {GROUP: "${{ group }}"}
    exec:
      add: |
        target="Id=$USHER_ENDPOINT_HOST,Port=$USHER_ENDPOINT_PORT"
        aws elbv2 register-targets --target-group-arn "$GROUP" --targets "$target" &&
          aws elbv2 wait target-in-service --target-group-arn "$GROUP" --targets "$target"
      remove: |
        target="Id=$USHER_ENDPOINT_HOST,Port=$USHER_ENDPOINT_PORT"
        said=$(aws elbv2 deregister-targets --target-group-arn "$GROUP" --targets "$target" 2>&1) ||
          case $said in *"(InvalidTarget)"*) ;; *) echo "$said" >&2; exit 2 ;; esac
      drained: |
        target="Id=$USHER_ENDPOINT_HOST,Port=$USHER_ENDPOINT_PORT"
        said=$(aws elbv2 describe-target-health --target-group-arn "$GROUP" --targets "$target" \
          --output text --query 'TargetHealthDescriptions[0].TargetHealth.State' 2>&1)
        case $?:$said in
          0:*unused | *"(InvalidTarget)"*) echo unknown ;; # AWS does not say what was still in flight
          0:*) exit 1 ;;
          *) echo "$said" >&2; exit 2 ;;
        esac
      list: |
        aws elbv2 describe-target-health --target-group-arn "$GROUP" --output text --query \
          "TargetHealthDescriptions[?!contains(['initial', 'draining', 'unhealthy.draining'], TargetHealth.State)].join(':', [Target.Id, to_string(Target.Port)])"
