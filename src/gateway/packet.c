#include "gateway/packet.h"

#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <stdatomic.h>

#include "gateway/gateway.h"

enum {
    FRAGMENT_SIZE = 1480, /* with its header it fills an Ethernet frame */
    FRAGMENT_UNIT = 8,
};

static struct iphdr ip_header(struct in_addr from, struct in_addr to, uint8_t protocol)
{
    return (struct iphdr){.version = IPVERSION,
                          .ihl = sizeof(struct iphdr) / 4,
                          .ttl = IPDEFTTL,
                          .protocol = protocol,
                          .saddr = from.s_addr,
                          .daddr = to.s_addr};
}

/* The kernel fills in the length and the checksum, but does not fragment. What the guest has no room for is lost. */
static void send_packet(const Ends *ends, uint8_t protocol, Bytes payload)
{
    static atomic_uint sent;
    struct iphdr header = ip_header(ends->peer.sin_addr, ends->guest.sin_addr, protocol);

    header.id = (uint16_t)(sent++ % UINT16_MAX + 1);
    for (size_t at = 0; at < payload.size; at += FRAGMENT_SIZE) {
        size_t size = MIN(payload.size - at, FRAGMENT_SIZE);
        struct iovec parts[] = {{&header, sizeof header}, {(char *)payload.data + at, size}};

        header.frag_off = htons((uint16_t)(at / FRAGMENT_UNIT | (at + size < payload.size ? IP_MF : 0)));
        sendmsg(GATEWAY_FD_PACKETS,
                &(struct msghdr){.msg_name = (void *)&ends->guest,
                                 .msg_namelen = sizeof ends->guest,
                                 .msg_iov = parts,
                                 .msg_iovlen = ARRAY_LEN(parts)},
                0);
    }
}

/* UDP's checksum is optional, and this link is memory. */
void packet_reply(const Ends *ends, Bytes payload)
{
    struct udphdr header = {.source = ends->peer.sin_port,
                            .dest = ends->guest.sin_port,
                            .len = htons((uint16_t)(sizeof header + payload.size))};
    AUTO_BUFFER Buffer datagram = {0};

    buffer_append(&datagram, &header, sizeof header);
    buffer_append(&datagram, payload.data, payload.size);
    send_packet(ends, IPPROTO_UDP, buffer_bytes(&datagram));
}

static uint16_t checksum(Bytes bytes)
{
    uint32_t sum = 0;

    for (size_t at = 0; at < bytes.size; at += sizeof(uint16_t)) {
        uint16_t word;

        memcpy(&word, (const char *)bytes.data + at, sizeof word);
        sum += word;
        sum = (sum & UINT16_MAX) + (sum >> 16);
    }
    return (uint16_t)~sum;
}

void packet_refuse(const Ends *ends)
{
    struct {
        struct icmphdr error;
        struct iphdr ip;
        struct udphdr udp;
    } message = {
        {.type = ICMP_DEST_UNREACH, .code = ICMP_PORT_UNREACH},
        ip_header(ends->guest.sin_addr, ends->peer.sin_addr, IPPROTO_UDP),
        {.source = ends->guest.sin_port, .dest = ends->peer.sin_port},
    };

    message.error.checksum = checksum((Bytes){&message, sizeof message});
    send_packet(ends, IPPROTO_ICMP, (Bytes){&message, sizeof message});
}
