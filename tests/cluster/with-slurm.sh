#!/usr/bin/env bash
# usage: with-slurm.sh COMMAND...
# Runs the command beside a throwaway SLURM, whose one node claims 8 GPUs, 32 cores and 64 GB.
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
#
# Everything lives in new namespaces. So there is no network, the host's own SLURM is out of reach,
# and the kernel ends the daemons and every job when the command ends.
set -euo pipefail

if [[ $$ != 1 ]]; then
    exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

home=/etc/slurm # SLURM_CONF would not do: Snakemake's job steps drop it
mount -t tmpfs -o mode=755 slurm $home
node=$(uname -n | cut -d. -f1)

ip link set dev lo up
ip address add 127.0.1.1/8 dev lo # getaddrinfo wants some address besides 127.0.0.1

for gpu in {0..7}; do
    mknod "$home/gpu$gpu" c 1 3 # copies of /dev/null
done
echo "Name=gpu File=$home/gpu[0-7] Flags=nvidia_gpu_env" >$home/gres.conf

cat >$home/slurm.conf <<END
ClusterName=bindlib
SlurmUser=root
AuthInfo=socket=$home/munge

SlurmctldHost=$node(127.0.0.1)
SlurmctldPidFile=$home/slurmctld.pid
SlurmctldLogFile=$home/slurmctld.log
StateSaveLocation=$home/state
SchedulerParameters=batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory

SlurmdPidFile=$home/slurmd.pid
SlurmdLogFile=$home/slurmd.log
SlurmdSpoolDir=$home/spool
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
KillWait=2

GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 Gres=gpu:8 CPUs=32 RealMemory=64000
PartitionName=all Nodes=$node Default=YES
END

mkdir $home/state $home/spool
mungekey --keyfile=$home/munge.key
munged --force --socket=$home/munge --key-file=$home/munge.key \
    --log-file=$home/munge.log --pid-file=$home/munge.pid --seed-file=$home/munge.seed
slurmctld
slurmd

until [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; do
    if ((SECONDS > 60)); then
        tail $home/*.log >&2
        echo "SLURM's node did not come up." >&2
        exit 1
    fi
    sleep 0.3
done

"$@"
