//! Which addresses a request may lead to.

use std::net::{IpAddr, Ipv4Addr};

/// Unwraps an IPv4-mapped, NAT64 or 6to4 address, so that it is checked as the IPv4 address that it stands for.
fn canonical(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    let v4 = |high: u16, low: u16| IpAddr::V4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            v4(high, low)
        }
        _ => address,
    }
}

/// Checks whether an address may be dialled. The error is the reason for refusing it.
pub fn check_address(address: IpAddr, is_public_only: bool) -> Result<(), &'static str> {
    // Cloud metadata services hand out credentials at link-local addresses. Alibaba's and AWS's IPv6 one lie elsewhere.
    let (is_never_allowed, is_public) = match canonical(address) {
        IpAddr::V4(v4) => (
            v4.is_link_local() || v4.octets() == [100, 100, 100, 200],
            !(v4.is_private()
                || v4.is_documentation()
                || matches!(
                    v4.octets(),
                    [0 | 127 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
                )),
        ),
        IpAddr::V6(v6) => (
            v6.is_unicast_link_local() || matches!(v6.segments(), [0xfd00, 0xec2, ..]),
            matches!(v6.segments(), [0x2000..0x4000, ..]) && !matches!(v6.segments(), [0x2001, 0 | 0xdb8, ..]),
        ),
    };
    if is_never_allowed {
        Err("its address is link-local or a cloud's metadata service, which is always refused")
    } else if is_public_only && !is_public {
        Err("its address is not a public one, and a token that is bound to an app may name no other")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_is_never_allowed_and_private_only_to_the_operator() {
        let allowed = |address: &str| {
            [false, true].map(|is_public_only| check_address(address.parse().unwrap(), is_public_only).is_ok())
        };
        for address in ["169.254.169.254", "::ffff:169.254.0.1", "64:ff9b::a9fe:1", "fe80::1", "fd00:ec2::254"] {
            assert_eq!(allowed(address), [false, false], "{address}");
        }
        for address in
            ["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "100.64.0.1", "::1", "::", "fd12::1", "2002:7f00:1::"]
        {
            assert_eq!(allowed(address), [true, false], "{address}");
        }
        for address in ["93.184.216.34", "2606:2800::1"] {
            assert_eq!(allowed(address), [true, true], "{address}");
        }
    }
}
