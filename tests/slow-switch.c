/* An Ethernet switch that holds every packet for a while, for kernels that lack netem.
 *
 *   slow-switch MILLISECONDS TAP...
 *
 * It makes the TAPs, and then goes on in a child, whose pid it prints. It sleeps between packets and takes a TCP
 * segment whole, so that it leaves the cores to the ranks. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { MOST_PORTS = 64, MOST_BYTES = 1 << 17, SECOND = 1000000000 };

struct packet {
    struct packet *next;
    long due, len;
    int port;
    unsigned char bytes[];
};

static struct pollfd ports[MOST_PORTS];
static unsigned char hosts[MOST_PORTS][ETH_ALEN];
static struct packet *first, **last = &first;
static int count;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static int make_tap(const char *name) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    strncpy(request.ifr_name, name, IFNAMSIZ - 1);
    int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (ioctl(tap, TUNSETIFF, &request) || ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6))
        err(1, "cannot make %s", name);
    return tap;
}

static struct ethhdr *head_of(struct packet *packet) {
    return (void *)(packet->bytes + sizeof(struct virtio_net_hdr));
}

static void take(int port, long due) {
    static unsigned char bytes[MOST_BYTES];
    long len = read(ports[port].fd, bytes, sizeof bytes);
    if (len <= 0) return;
    struct packet *packet = malloc(sizeof *packet + len);
    if (!packet) err(1, "cannot hold a packet");
    *packet = (struct packet){.due = due, .len = len, .port = port};
    memcpy(packet->bytes, bytes, len);
    memcpy(hosts[port], head_of(packet)->h_source, ETH_ALEN);
    *last = packet, last = &packet->next;
}

/* To the port of its host, or to all others if that is unknown. */
static void pass_on(struct packet *packet) {
    int known = 0;
    while (known < count && memcmp(hosts[known], head_of(packet)->h_dest, ETH_ALEN)) known++;
    for (int port = 0; port < count; port++)
        if (port != packet->port && (known == count || port == known))
            (void)!write(ports[port].fd, packet->bytes, packet->len);
}

int main(int argc, char **argv) {
    if (argc < 3 || argc - 2 > MOST_PORTS) errx(2, "usage: slow-switch MILLISECONDS TAP...");
    long delay = atof(argv[1]) * 1e6;
    for (; count < argc - 2; count++) ports[count] = (struct pollfd){make_tap(argv[count + 2]), POLLIN, 0};
    int child = fork();
    if (child < 0) err(1, "cannot go on in the background");
    if (child) return printf("%d\n", child) < 0;
    fclose(stdout);
    for (;;) {
        long left = first ? first->due - now() : 0;
        struct timespec nap = left > 0 ? (struct timespec){left / SECOND, left % SECOND} : (struct timespec){0};
        ppoll(ports, count, first ? &nap : NULL, NULL);
        for (int port = 0; port < count; port++)
            if (ports[port].revents & POLLIN) take(port, now() + delay);
        while (first && first->due <= now()) {
            struct packet *packet = first;
            if (!(first = packet->next)) last = &first;
            pass_on(packet);
            free(packet);
        }
    }
}
