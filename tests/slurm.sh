#!/usr/bin/env bash
# Usage, as root: tests/slurm.sh start|stop DIR
# A Slurm of two nodes on this machine's loopback address. Its config is DIR/slurm.conf.
set -euo pipefail

dir=$(cd "$2" && pwd)
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin

write_config() {
  local host port=$((20000 + RANDOM % 3000 * 3))
  host=$(hostname -s)
  cat >"$SLURM_CONF" <<END
ClusterName=asrtune
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$dir/munge.socket,cred_expire=5
StateSaveLocation=$dir
SlurmdSpoolDir=$dir/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdPidFile=$dir/%n.pid
SlurmdLogFile=$dir/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
KillWait=30
NodeName=DEFAULT CPUs=8 RealMemory=64000
NodeName=node1 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((port + 1))
NodeName=node2 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((port + 2))
PartitionName=all Nodes=node[1-2] Default=YES
END
}

start() {
  # The daemons listen at the address of the host's name.
  if [[ $(getent ahostsv4 "$(hostname)") != 127.* ]]; then
    echo "$(hostname) is not a loopback address, so Slurm would listen on the network." >&2
    exit 1
  fi
  chmod 755 "$dir"
  write_config
  mungekey --create --keyfile "$dir/munge.key"
  munged --key-file="$dir/munge.key" --socket="$dir/munge.socket" --pid-file="$dir/munged.pid" \
    --seed-file="$dir/munged.seed" --log-file="$dir/munged.log" --origin=127.0.0.1
  slurmctld
  for node in node1 node2; do
    mkdir "$dir/$node"
    slurmd -N "$node"
  done
  until [[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]; do
    ((SECONDS < 60)) || { tail "$dir"/*.log >&2 && exit 1; }
    sleep 0.2
  done
}

stop() {
  [[ ! -f $dir/slurmctld.pid ]] || scancel --partition=all --signal=KILL --full || true
  for name in node1 node2 slurmctld munged; do
    if pid=$(cat "$dir/$name.pid" 2>/dev/null) && kill "$pid" 2>/dev/null; then
      timeout 20 tail --pid="$pid" --sleep-interval=0.1 -f /dev/null || true
    fi
  done
}

case $1 in
  start) start ;;
  stop) stop ;;
  *) exit 2 ;;
esac
