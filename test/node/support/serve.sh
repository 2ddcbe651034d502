# Readies the guest, then runs the jobs that the host names on a serial port. See jobs.ts.
set -eu
. /run/guest/settings
export PATH="$path" HOME=/root LC_ALL=C

rm -f "$shared/boot-id"
# Other modules, such as the filesystems and md, load when they are first used.
/sbin/modprobe -a virtio_console virtio_net virtio_blk nvme loop
[ "$device_mapper" = false ] || /sbin/modprobe -a dm-thin-pool dm-snapshot
hostname guest

ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
# The host's services keep their addresses here, so that their certificates and kubeconfigs hold.
for port in $ports; do
  socat "TCP-LISTEN:$port,bind=127.0.0.1,reuseaddr,fork,nodelay" "TCP:$relay:$port,nodelay" &
  until netstat -ltn | grep -q "127.0.0.1:$port "; do sleep 0.05; done
done

if [ "$udev" = true ]; then
  echo 'activation { monitoring = 0 }' >/etc/lvm/lvm.conf
  /lib/systemd/systemd-udevd --daemon --resolve-names=never
  udevadm trigger --action=add --subsystem-match=block
  udevadm settle
else
  echo 'activation { monitoring = 0 udev_sync = 0 udev_rules = 0 }
devices { obtain_device_list_from_udev = 0 }' >/etc/lvm/lvm.conf
fi

[ ! -e "$shared/node/boot.sh" ] || sh "$shared/node/boot.sh" || poweroff -f

# What systemd does on SIGRTMIN+5.
restart() {
  rm "$shared/boot-id"
  kill -TERM -1
  sleep 2
  kill -KILL -1
  sync
  echo u >/proc/sysrq-trigger
  sleep 1
  reboot -f
}

until [ -e /dev/vport*p1 ]; do sleep 0.05; done
exec 3<"$(echo /dev/vport*p1)"
set +e
while read -r job <&3; do
  {
    setsid sh "$shared/jobs/$job.sh" </dev/null 3>&-
    echo $? >"$shared/jobs/$job.code"
  } 2>/dev/null &
done &
trap restart 39
cat /proc/sys/kernel/random/boot_id >"$shared/boot-id"
wait
