# Makes a guest a Kubernetes node, at each boot. kubernetes-node.ts writes its settings and its files into the same folder.
set -eu
dir=${0%/*}
. "$dir/settings"
/sbin/modprobe -a ext4 veth nf_tables nft_chain_nat nft_masq nft_nat nft_ct nft_numgen nft_fib_ipv4 nft_reject_ipv4
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/shm /run/system /run/tmp
# The first disk keeps what outlives a boot.
mount /dev/vda /run/system
for kept in lib/containerd lib/kubelet lib/cni lib/nodeward log; do
  mkdir -p "/run/system/$kept" "/var/$kept"
  mount --bind "/run/system/$kept" "/var/$kept"
done

hostname "$name"
rm -f /etc/machine-id
echo "$machine_id" >/etc/machine-id
: >/run/resolv.conf
echo 1 >/proc/sys/net/ipv4/ip_forward
ip address add "$address/24" dev eth1
# Each packet is dear under emulation, whatever its size.
ip link set eth1 mtu 9000 up
ip route add "$peer_pods" via "$peer_address"
# It leads nowhere, but a packet for a Service needs a route before kube-proxy's rules see it.
ip route add default via 10.0.2.2
sh "$dir/cni-bin/relay"

# All that there is of systemd. serve.sh does the rest.
printf '#!/run/guest/busybox sh\n[ "$*" = reboot ] && kill -39 1\n' >/usr/local/bin/systemctl
chmod +x /usr/local/bin/systemctl

# As on a node with an immutable system, there is no shell. The tests' own commands find theirs here.
mkdir /run/guest/shells
cp -L /bin/sh /bin/bash /run/guest/shells/
for shell in sh dash bash rbash zsh busybox; do rm -f "/bin/$shell" "/usr/bin/$shell"; done
mount -o remount,bind,ro /etc/lvm
mount -o remount,bind,ro /
# systemd would do this.
mount --make-rshared /

export PATH="$runtime/usr/sbin:$runtime/usr/bin:/usr/sbin:/usr/bin" TMPDIR=/run/tmp GOGC=400 GODEBUG=asyncpreemptoff=1
start() {
  setsid "$@" </dev/null >>"$dir/logs/${1##*/}.log" 2>&1 &
  echo $! >"/run/guest/${1##*/}.pid"
}
identity="--hostname-override=$name"
start containerd --config="$dir/containerd.toml"
start dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --addn-hosts="$dir/hosts" \
  --listen-address="$address" --local=/#/ --user=root
start "$kube_proxy" "$identity" --kubeconfig="$dir/kubeconfig" --proxy-mode=nftables --masquerade-all \
  --conntrack-max-per-core=0 --nodeport-addresses=primary
until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done
# As an external cloud provider's node, it leaves the Node's addresses as they are.
start "$kubelet" "$identity" --kubeconfig="$dir/kubeconfig" --config="$dir/kubelet.json" --cloud-provider=external \
  --housekeeping-interval=5m
