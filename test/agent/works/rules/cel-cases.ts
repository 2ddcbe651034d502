/** Expressions over the Deployment in fixtures.ts, on which we and Kubernetes agree. One to a line. */

function lines(text: TemplateStringsArray): string[] {
  const all = text.raw.join("").replaceAll("CONTAINERS", "object.spec.template.spec.containers").split("\n");
  return all.map((line) => line.trim()).filter(Boolean);
}

export const truths: Record<string, string[]> = {
  "the core language": lines`
    object.spec.replicas + 1 == 4 && object.spec.replicas / 2 == 1 && type(object.spec.replicas) == int
    object.spec.replicas > 2.5 && object.spec.replicas == 3.0 && object.spec.replicas != null
    object.metadata.labels['constructor'] == 'yes' && !('toString' in object.metadata.labels)
    object.metadata.labels.exists(key, key.startsWith('app.')) && object.metadata.namespace == 'default'
    object.spec.selector.matchLabels == {'app': 'web'} && object.metadata.labels != {} && CONTAINERS != []
    CONTAINERS[0] != CONTAINERS[1] && CONTAINERS[0] in CONTAINERS && object.spec != object.metadata
    has(object.spec.replicas) && !has(object.spec.missing)
    has(CONTAINERS[1].env) && !has(CONTAINERS[0].env) && has(CONTAINERS.filter(c, has(c.ports))[0].ports)
    CONTAINERS.map(c, c.name) == ['app', 'log'] && CONTAINERS.exists_one(c, c.name in ['log', 'x'])
    CONTAINERS.exists(c, c.stdin) && (object.spec.missing == 1 || true)
    (object.spec.replicas > 1 ? object.metadata.name : 'none') == 'web'
    timestamp('2026-01-02T00:00:00Z') - timestamp('2026-01-01T00:00:00Z') == duration('24h')
    string(timestamp('2026-01-02T03:04:00Z')) == '2026-01-02T03:04:00Z' && string(duration('90s')) == '90s'
    int(timestamp('1970-01-01T00:01:00Z')) == 60 && int(7u) == 7 && int('12') == 12`,
  "optional types": lines`
    object.?status.?readyReplicas.orValue(0) == 0 && object.?spec.replicas.value() == 3
    object.metadata.labels[?'missing'].or(optional.of('x')).value() == 'x' && !CONTAINERS[?5].hasValue()
    object.spec.?replicas == optional.of(3) && object.spec.?missing == optional.none()
    object.spec.?replicas != optional.none() && optional.of(1) != optional.of(2)
    object.spec.?replicas.optMap(n, n * 2).value() == 6 && !object.spec.?missing.optMap(n, n * 2).hasValue()
    object.?spec.optFlatMap(s, s.?replicas).optMap(n, n + 1).value() == 4
    !object.?spec.optFlatMap(s, s.?missing).hasValue() && !object.?missing.optFlatMap(s, s.?x).hasValue()
    object.?status.?conditions.orValue([]).all(c, c.status == 'True')
    !optional.ofNonZeroValue('').hasValue() && !optional.ofNonZeroValue([]).hasValue() && optional.ofNonZeroValue(1).hasValue()`,
  strings: lines`
    'héllo'.charAt(1) == 'é' && 'a'.charAt(1) == '' && 'hello'.indexOf('l') == 2 && 'hello'.lastIndexOf('l') == 3
    'ÀB'.lowerAscii() == 'Àb' && 'àb'.upperAscii() == 'àB' && ' a '.trim() == 'a' && 'hello'.substring(1, 3) == 'el'
    'a.a.a'.replace('.', '$&') == 'a$&a$&a' && 'a.a.a'.replace('.', '-', 1) == 'a-a.a' && 'a.a'.replace('.', '-', 0) == 'a.a'
    'ab'.replace('', '-') == '-a-b-' && 'a,b,c'.split(',', 2) == ['a', 'b,c']
    CONTAINERS.map(c, c.name).join('+') == 'app+log' && CONTAINERS[0].args.join() == 'abcd'
    '%s has %d (100%%)'.format([object.metadata.name, object.spec.replicas]) == 'web has 3 (100%)'
    '%.2f %x %X %o %b %x'.format([1.256, 255, 255, 8, 5, 'hi']) == '1.26 ff FF 10 101 6869'
    '%s %s %s'.format([['a', 'b'], {'b': 1, 'a': 2}, true]) == '["a", "b"] {"a":2, "b":1} true'
    strings.quote('a"b\n') == '"a\\"b\\n"'`,
  "regular expressions": lines`
    object.metadata.name.matches('(?i)^WEB$') && !'web'.matches('^eb') && matches('web', 'e')
    'é1'.matches(r'^\pL[[:digit:]]\z') && ('a' + 'b').matches('(?P<x>ab)') && 'matches'.matches('matches')
    !'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!'.matches('^(a+)+$')
    CONTAINERS.all(c, c.image.lowerAscii().matches(':[0-9]'))
    'a 12 b 3'.find('[0-9]+') == '12' && 'a'.find('[0-9]') == '' && 'a 12 b 3'.findAll('[0-9]+') == ['12', '3']
    '1 2 3'.findAll('[0-9]', 2) == ['1', '2'] && '1'.findAll('1', 0) == [] && 'baab'.findAll('a*') == ['', 'aa', '']`,
  "lists and sets": lines`
    [1, 2, 2].isSorted() && !['b', 'a'].isSorted() && CONTAINERS[0].args.isSorted()
    [1, 2].sum() == 3 && [0.5, 1.0].sum() == 1.5 && [duration('1s'), duration('1m')].sum() == duration('61s')
    CONTAINERS[0].ports.map(p, p.containerPort).sum() == 523 && [1].filter(n, n > 1).sum() == 0
    [2, 1, 3].min() == 1 && ['a', 'c', 'b'].max() == 'c'
    [1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [[1], [2]].indexOf([2]) == 1 && ['a'].indexOf('b') == -1
    CONTAINERS[0].args.indexOf('c') == 2 && CONTAINERS[0].name.indexOf('p') == 1
    sets.contains([1, 2], [2]) && !sets.intersects([1], [2]) && sets.equivalent([1, 1, 2], [2, 1]) && !sets.equivalent([1], [1, 2])`,
  URLs: lines`
    isURL('https://a.example') && isURL('/path') && !isURL('../path') && !isURL('a.example') && !isURL('')
    !isURL('https://a:b:c/') && !isURL('https://a b/') && !isURL('/%zz')
    url('HTTPS://u:p@A.example:443/x').getHost() == 'A.example:443' && url('HTTPS://a').getScheme() == 'https'
    url('https://[::1]:80/').getHostname() == '::1' && url('https://[::1]:80/').getPort() == '80' && url('/').getPort() == ''
    url('https://a/b c/é?x#y').getEscapedPath() == '/b%20c/%C3%A9' && url('https://a').getEscapedPath() == ''
    url('/?k=a&k=b+c&e#f').getQuery() == {'k': ['a', 'b c'], 'e': ['']} && url('/a') == url('/a')`,
  quantities: lines`
    isQuantity('1.5Gi') && isQuantity('-250m') && isQuantity('1e3') && !isQuantity('1K') && !isQuantity('1 Gi') && !isQuantity('')
    quantity('0.5') == quantity('500m') && quantity('1Ki') == quantity('1024') && quantity('1k') != quantity('1Ki')
    quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('1n').isLessThan(quantity('1u'))
    quantity('1E').compareTo(quantity('1e18')) == 0 && quantity('-1').compareTo(quantity('1e-3')) == -1
    quantity('50k').add(20).sub(quantity('20k')).sub(1).add(quantity('1')).asInteger() == 30020
    quantity('2Mi').isInteger() && !quantity('1500m').isInteger() && !quantity('1e30').isInteger()
    quantity('250m').asApproximateFloat() == 0.25 && sign(quantity('-1m')) == -1 && quantity('0.1n') == quantity('1n')`,
  "IP addresses and ranges": lines`
    isIP('10.0.0.1') && isIP('::') && !isIP('010.0.0.1') && !isIP('fe80::1%eth0') && !isIP('::ffff:1.2.3.4') && !isIP('1.2.3')
    ip('::1').family() == 6 && ip('10.0.0.1').family() == 4 && ip('2001:DB8::0:1') == ip('2001:db8::1')
    ip.isCanonical('2001:db8::1') && !ip.isCanonical('2001:DB8::1') && string(ip('1:0:0:2:0:0:0:3')) == '1:0:0:2::3'
    ip('127.9.0.1').isLoopback() && ip('::').isUnspecified() && ip('fe80::1').isLinkLocalUnicast() && !ip('::2').isLoopback()
    ip('224.0.0.1').isLinkLocalMulticast() && ip('ff12::1').isLinkLocalMulticast() && !ip('224.0.1.1').isLinkLocalMulticast()
    ip('192.168.0.1').isGlobalUnicast() && !ip('255.255.255.255').isGlobalUnicast() && !ip('ff00::1').isGlobalUnicast()
    ['10.0.0.1'].all(ip, isIP(ip) && ip.startsWith('10.'))
    isCIDR('10.0.0.1/8') && isCIDR('::/0') && !isCIDR('10.0.0.0/33') && !isCIDR('10.0.0.0') && !isCIDR('10.0.0.0/08')
    cidr('10.0.0.0/8').containsIP('10.255.0.1') && !cidr('10.0.0.0/8').containsIP(ip('11.0.0.1')) && !cidr('::/0').containsIP('1.1.1.1')
    cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/16').containsCIDR(cidr('10.0.0.0/8'))
    string(cidr('10.1.2.3/16').masked()) == '10.1.0.0/16' && cidr('10.1.2.3/16').ip() == ip('10.1.2.3') && cidr('::/64').prefixLength() == 64`,
  formats: [
    "format.named('uuid').hasValue() && !format.named('other').hasValue()",
    ...[
      ["dns1123Label", "1-a", "a.b"],
      ["dns1123Subdomain", "a.b", "A.b"],
      ["dns1035Label", "a-1", "1-a"],
      ["dns1123LabelPrefix", "a-", "-"],
      ["dns1123SubdomainPrefix", "a.b.-", "a."],
      ["dns1035LabelPrefix", "ab-", "1a-"],
      ["qualifiedName", "a.dev/B_c", "a/b/c"],
      ["labelValue", "", "-a"],
      ["uri", "https://a.example", "a"],
      ["uuid", "123e4567-e89b-12d3-a456-426614174000", "123"],
      ["byte", "aGk=", "aGk"],
      ["date", "2024-02-29", "2026-02-29"],
      ["datetime", "2026-01-01T10:00:00.5+01:00", "2026-01-01T24:00:00Z"],
    ].map(([name, good, bad]) => {
      const validate = `format.${name}().validate`;
      return `!${validate}('${good}').hasValue() && size(${validate}('${bad}').value()) > 0`;
    }),
  ],
  "semantic versions": lines`
    isSemver('1.2.3-rc.1+b.01') && !isSemver('v1.2.3') && !isSemver('1.2') && !isSemver('1.2.03') && !isSemver('1.2.3-01')
    semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2-rc', true) && isSemver('v1.2.3-rc.1', true)
    semver('1.2.3').major() == 1 && semver('1.2.3').minor() == 2 && semver('1.2.3').patch() == 3
    semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0-rc.1').isLessThan(semver('1.0.0'))
    semver('1.0.0-a.2').isLessThan(semver('1.0.0-a.10')) && semver('1.0.0-a.9').isLessThan(semver('1.0.0-a.b'))
    semver('1.0.0-a.1').compareTo(semver('1.0.0-a')) == 1 && semver('1.0.0+a').compareTo(semver('1.0.0+b')) == 0`,
};

/** Each compiles, would be true if it gave anything, and fails when it is run. */
export const failures: string[] = lines`
  object.spec.missing != 1
  has(object.missing.field) || false
  CONTAINERS[2].name != ''
  object.spec.replicas + 0.5 > 0.0
  object.spec.replicas / 0 != 7
  9223372036854775807 + object.spec.replicas != 0
  !'a'.matches('(?=b)' + object.metadata.name)
  'a'.charAt(2) != 'x'
  [1].filter(n, n > 1).min() != 7
  url('a').getHost() != 'x'
  quantity('1K') != quantity('7')
  quantity('1500m').asInteger() != 7
  ip('1.2.3').family() != 7
  !cidr('10.0.0.0/8').containsIP('x')
  semver('1').major() != 7`;
