# Runs redis-server, with this script's arguments, as a replica of $MAIN (host:port). While the main Redis does not
# answer, it is a primary instead. Clients read its ROLE, so this loop alone decides which Redis they all use.
#
# Kubernetes expands this text as a container's command, and would turn two dollar signs into one.

name=${MAIN%:*}
main_port=${MAIN##*:}
address=$name
misses_allowed=5

# A Service keeps its address. Asking DNS for each PING would mistake the loss of a DNS pod for that of the main Redis.
resolve() {
  found=$(timeout 1 getent ahosts "$name")
  found=${found%% *}
  address=${found:-$address}
}

# A dead node refuses nothing, so the PING needs a time limit. A main Redis that has a new password is alive.
main_answers() {
  case $(timeout 1 redis-cli -h "$address" -p "$main_port" ping 2>&1) in
    *PONG* | *WRONGPASS*) return 0 ;;
    *) return 1 ;;
  esac
}

# A command that timed out may still take effect, so `following` is unknown until Redis has confirmed one.
follow() {
  [ "$following" = "$*" ] && return
  following=
  case $(timeout 2 redis-cli -h 127.0.0.1 -p "$PORT" replicaof "$@" 2>&1) in
    OK*) following=$* ;;
  esac
}

resolve
redis-server "$@" --port "$PORT" --requirepass "$REDISCLI_AUTH" --masterauth "$REDISCLI_AUTH" \
  --replicaof "$address" "$main_port" &
server=$!
following="$address $main_port"
trap 'kill "$server"; wait "$server"; exit $?' TERM INT

misses=0
while kill -0 "$server" 2>/dev/null; do
  sleep 1 &
  second=$!
  if main_answers; then
    misses=0
    follow "$address" "$main_port"
  else
    misses=$((misses + 1))
  fi
  if [ "$misses" -ge "$misses_allowed" ]; then
    follow no one
  fi
  if [ "$misses" -ge "$misses_allowed" ] || { [ "$misses" -eq 0 ] && [ "$address" = "$name" ]; }; then
    resolve
  fi
  wait "$second"
done
wait "$server"
