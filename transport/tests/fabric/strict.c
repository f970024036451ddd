/* A libfabric with one provider, which asks for everything that `tcp` and `shm` do not.
 *
 * It wants registered memory that is bound to the endpoint, writes over each operation's context,
 * has short queues and messages, often says -FI_EAGAIN, and sends and reads in random order. Its endpoints
 * live in one process. A breach of its rules aborts that process.
 *
 * A message that ends in a word of a test's choosing meets a fault: see `transmit` and `send`. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#define REQUIRE(rule) \
    ((rule) ? (void)0 : (fprintf(stderr, "strict provider: broken: %s\n", #rule), abort()))
#define NEW(type) ((type *)calloc(1, sizeof(type)))

enum { MESSAGE = 6000, INJECT = 100, DEPTH = 6, ADDRESS = 200, SCRIBBLE = 0xa5 };
enum { MR_MODE = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR };

/* OFI_MR_NOCACHE */
#define UNCACHED (1ULL << 60)

struct region {
    struct fid_mr fid;
    const char *start;
    size_t len;
    uint64_t access;
    struct fid *bound;
    struct region *older;
    int enabled;
};
/* A read has an address to read from. */
struct operation { char *bytes; size_t len; void *context; struct endpoint *to; const char *from; uint64_t key; };
struct queue { struct fid_cq fid; struct fi_cq_err_entry entries[64]; size_t count, size; };
struct domain { struct fid_domain fid; int exhausted; struct region *newest; };
struct endpoint {
    struct fid_ep fid;
    struct domain *domain;
    struct queue *queue;
    struct operation sends[DEPTH], receives[DEPTH];
    int sending, receiving, regions, enabled, closed;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned seed = 1;

static int roll(int sides) { return rand_r(&seed) % sides; }
static int unlock(int result) { pthread_mutex_unlock(&lock); return result; }

/* Objects are never freed, so that a peer may still name a closed endpoint. */
static int close_object(struct fid *fid) {
    pthread_mutex_lock(&lock);
    struct endpoint *ep = (void *)fid;
    struct region *region = (void *)fid;
    if (fid->fclass == FI_CLASS_EP && ep->regions) return unlock(-FI_EBUSY);
    if (fid->fclass == FI_CLASS_EP) ep->closed = 1;
    if (fid->fclass == FI_CLASS_MR && region->bound) ((struct endpoint *)region->bound)->regions--;
    if (fid->fclass == FI_CLASS_MR) region->enabled = 0;
    return unlock(0);
}

static int bind_object(struct fid *fid, struct fid *to, uint64_t flags) {
    if (fid->fclass == FI_CLASS_MR) {
        ((struct region *)fid)->bound = to;
        ((struct endpoint *)to)->regions++;
    } else if (to->fclass == FI_CLASS_CQ) {
        ((struct endpoint *)fid)->queue = (void *)to;
        to->context = fid;
    }
    return 0;
}

static int control(struct fid *fid, int command, void *argument) {
    REQUIRE(command == FI_ENABLE);
    if (fid->fclass == FI_CLASS_EP) return !(((struct endpoint *)fid)->enabled = 1);
    REQUIRE(((struct region *)fid)->bound);
    return !(((struct region *)fid)->enabled = 1);
}

static struct fi_ops object_ops = {.close = close_object, .bind = bind_object, .control = control};

static void *object(size_t size, size_t class) {
    struct fid *fid = calloc(1, size);
    *fid = (struct fid){.fclass = class, .ops = &object_ops};
    return fid;
}

static void complete(struct endpoint *ep, void *context, uint64_t flags, size_t len, int error) {
    for (size_t i = 0; i < sizeof(struct fi_context2); i++)
        REQUIRE(((unsigned char *)context)[i] == SCRIBBLE);
    REQUIRE(ep->queue->count < ep->queue->size);
    ep->queue->entries[ep->queue->count++] =
        (struct fi_cq_err_entry){.op_context = context, .flags = flags, .len = len, .err = error};
}

static int ends_in(struct operation *send, const char *word) {
    return !memcmp(send->bytes + send->len - strlen(word), word, strlen(word));
}

static int covers(const struct region *region, const char *start, size_t len, uint64_t access) {
    return region && region->enabled && (region->access & access) && region->start <= start &&
           start + len <= region->start + region->len;
}

static void finish_read(struct endpoint *ep, struct operation *read) {
    struct region *lent = read->to->domain->newest;
    while (lent && lent->fid.key != read->key) lent = lent->older;
    int error = !read->to->closed && covers(lent, read->from, read->len, FI_REMOTE_READ) ? 0 : FI_EACCES;
    if (!error) memcpy(read->bytes, read->from, read->len);
    complete(ep, read->context, FI_READ, 0, error);
    *read = ep->sends[--ep->sending];
}

/* Tries to finish one of the endpoint's sends or reads. */
static void transmit(struct endpoint *ep) {
    struct operation *send = &ep->sends[roll(ep->sending)];
    if (send->from) return finish_read(ep, send);
    struct endpoint *to = send->to;
    int error = to->closed || ends_in(send, "refuse this") ? FI_EHOSTUNREACH : 0;
    if (!error && !ends_in(send, "swallow this")) {
        if (!to->receiving) return;
        struct operation *receive = &to->receives[--to->receiving];
        REQUIRE(send->len <= receive->len);
        memcpy(receive->bytes, send->bytes, send->len);
        if (ends_in(send, "precede this")) {
            /* First a stranger's message, in turn with another token, too short and too long. */
            int kind = send->len % 3;
            receive->bytes[0] ^= kind == 0;
            receive->bytes[send->len - 1] = 0;
            complete(to, receive->context, FI_RECV, kind == 1 ? 20 : send->len, kind == 2 ? FI_ETRUNC : 0);
            memcpy(send->bytes + send->len - 4, "THIS", 4);
            return;
        }
        complete(to, receive->context, FI_RECV, send->len, 0);
    }
    complete(ep, send->context, FI_SEND, 0, error);
    if (ends_in(send, "forget this")) ep->queue->entries[ep->queue->count - 1].op_context = NULL;
    *send = ep->sends[--ep->sending];
}

static ssize_t read_queue(struct fid_cq *cq, void *out, size_t most) {
    pthread_mutex_lock(&lock);
    struct queue *queue = (void *)cq;
    struct endpoint *ep = cq->fid.context;
    for (int turn = 0; turn < DEPTH && ep->sending; turn++) transmit(ep);
    if (!queue->count) return unlock(-FI_EAGAIN);
    if (queue->entries[queue->count - 1].err) return unlock(-FI_EAVAIL);
    size_t count = 0;
    for (; count < most && queue->count && !queue->entries[queue->count - 1].err; count++)
        memcpy((struct fi_cq_msg_entry *)out + count, &queue->entries[--queue->count],
               sizeof(struct fi_cq_msg_entry));
    return unlock(count);
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *out, uint64_t flags) {
    pthread_mutex_lock(&lock);
    struct queue *queue = (void *)cq;
    if (!queue->count || !queue->entries[queue->count - 1].err) return unlock(-FI_EAGAIN);
    *out = queue->entries[--queue->count];
    return unlock(1);
}

static ssize_t start(struct fid_ep *fid, struct operation operation, struct region *region) {
    pthread_mutex_lock(&lock);
    struct endpoint *ep = (void *)fid;
    int *count = operation.to ? &ep->sending : &ep->receiving;
    REQUIRE(ep->enabled && (operation.from || operation.len <= MESSAGE));
    REQUIRE(covers(region, operation.bytes, operation.len, operation.from ? FI_READ : operation.to ? FI_SEND : FI_RECV));
    REQUIRE(region->bound == &fid->fid);
    if (*count == DEPTH || roll(4) == 0) return unlock(-FI_EAGAIN);
    memset(operation.context, SCRIBBLE, sizeof(struct fi_context2));
    (operation.to ? ep->sends : ep->receives)[(*count)++] = operation;
    return unlock(0);
}

static ssize_t receive(struct fid_ep *ep, void *bytes, size_t len, void *desc, fi_addr_t from, void *context) {
    return start(ep, (struct operation){bytes, len, context, NULL}, desc);
}

static ssize_t send(struct fid_ep *ep, const void *bytes, size_t len, void *desc, fi_addr_t to, void *context) {
    struct operation operation = {(char *)bytes, len, context, (void *)to};
    if (ends_in(&operation, "exhaust this")) ((struct endpoint *)ep)->domain->exhausted = 1;
    return start(ep, operation, desc);
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *m, uint64_t flags) {
    REQUIRE(m->iov_count == 1 && (!(flags & FI_INJECT) || m->msg_iov->iov_len <= INJECT));
    return send(ep, m->msg_iov->iov_base, m->msg_iov->iov_len, m->desc[0], m->addr, m->context);
}

static ssize_t start_read(struct fid_ep *ep, void *bytes, size_t len, void *desc, fi_addr_t peer, uint64_t from,
                          uint64_t key, void *context) {
    return start(ep, (struct operation){bytes, len, context, (void *)peer, (char *)from, key}, desc);
}

static int name(struct fid *ep, void *address, size_t *len) {
    size_t room = *len;
    *len = ADDRESS;
    if (room < ADDRESS) return -FI_ETOOSMALL;
    memcpy((char *)address + ADDRESS - sizeof ep, &ep, sizeof ep);
    return 0;
}

static int insert(struct fid_av *av, const void *address, size_t count, fi_addr_t *out, uint64_t flags, void *context) {
    memcpy(out, (const char *)address + ADDRESS - sizeof *out, sizeof *out);
    return 1;
}

static int register_memory(struct fid *domain, const void *start, size_t len, uint64_t access, uint64_t offset,
                           uint64_t key, uint64_t flags, struct fid_mr **out, void *context) {
    if (((struct domain *)domain)->exhausted) return -FI_ENOMEM;
    /* Keys are the caller's to choose, and must differ. */
    struct region **newest = &((struct domain *)domain)->newest;
    for (struct region *other = *newest; other; other = other->older) REQUIRE(other->fid.key != key);
    REQUIRE(flags == UNCACHED && key <= UINT32_MAX);
    struct region *region = object(sizeof *region, FI_CLASS_MR);
    region->start = start, region->len = len, region->fid.mem_desc = region;
    region->access = access, region->fid.key = key, region->older = *newest, *newest = region;
    *out = &region->fid;
    return 0;
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out, void *context) {
    static struct fi_ops_av ops = {.insert = insert};
    (*out = object(sizeof **out, FI_CLASS_AV))->ops = &ops;
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out, void *context) {
    static struct fi_ops_cq ops = {.read = read_queue, .readerr = read_error};
    if (attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    REQUIRE(attr->format == FI_CQ_FORMAT_MSG && attr->size <= 64);
    (*out = object(sizeof(struct queue), FI_CLASS_CQ))->ops = &ops;
    ((struct queue *)*out)->size = attr->size;
    return 0;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out, void *context) {
    static struct fi_ops_cm cm = {.getname = name};
    static struct fi_ops_msg msg = {.recv = receive, .send = send, .sendmsg = send_message};
    static struct fi_ops_rma rma = {.read = start_read};
    *out = object(sizeof(struct endpoint), FI_CLASS_EP);
    ((struct endpoint *)*out)->domain = (void *)domain;
    (*out)->cm = &cm, (*out)->msg = &msg, (*out)->rma = &rma;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out, void *context) {
    static struct fi_ops_domain ops = {.av_open = open_addresses, .cq_open = open_queue, .endpoint = open_endpoint};
    static struct fi_ops_mr mr = {.reg = register_memory};
    *out = object(sizeof(struct domain), FI_CLASS_DOMAIN);
    (*out)->ops = &ops, (*out)->mr = &mr;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context) {
    static struct fi_ops_fabric ops = {.domain = open_domain};
    (*out = object(sizeof **out, FI_CLASS_FABRIC))->ops = &ops;
    return 0;
}

struct fi_info *fi_dupinfo(const struct fi_info *info) {
    struct fi_info *copy = NEW(struct fi_info);
    if (info) return *copy = *info, copy;
    copy->tx_attr = NEW(struct fi_tx_attr), copy->rx_attr = NEW(struct fi_rx_attr);
    copy->ep_attr = NEW(struct fi_ep_attr), copy->domain_attr = NEW(struct fi_domain_attr);
    copy->fabric_attr = NEW(struct fi_fabric_attr);
    return copy;
}

/* It goes by EFA's name and, as some versions of that do, advertises neither kind of reach. */
#ifndef PROVIDER
#define PROVIDER "efa"
#define REFUSED_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#endif

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **out) {
    if (hints->caps & REFUSED_CAPS || !(hints->mode & FI_CONTEXT2) ||
        (hints->domain_attr->mr_mode & MR_MODE) != MR_MODE || hints->ep_attr->type != FI_EP_RDM)
        return -FI_ENODATA;
    struct fi_info *info = *out = fi_dupinfo(NULL);
    info->caps = hints->caps, info->mode = FI_CONTEXT2;
    info->tx_attr->size = info->rx_attr->size = DEPTH;
    info->tx_attr->inject_size = INJECT, info->ep_attr->max_msg_size = hints->caps & FI_RMA ? SIZE_MAX : MESSAGE;
    info->domain_attr->mr_mode = MR_MODE, info->domain_attr->mr_key_size = 4, info->domain_attr->name = "strict0";
    info->fabric_attr->prov_name = PROVIDER;
    return 0;
}

void fi_freeinfo(struct fi_info *info) { free(info); }
uint32_t fi_version(void) { return FI_VERSION(1, 17); }
const char *fi_strerror(int code) { return strerror(code); }
