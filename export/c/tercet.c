#include "tercet.h"

#include <stdio.h>
#include <string.h>

/* A guess follows an earlier run of up to so many tokens that the text ends with again. */
#define LONGEST_MATCH 3
#define NODE_PITCH (TERCET_NODE_WORDS + TERCET_SAMPLER_WORDS)

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

static void write_words(tercet_port *port, uint32_t offset, const uint32_t *words, uint32_t count) {
    for (uint32_t k = 0; k < count; k++) tercet_port_write(port, offset + 4 * k, words[k]);
}

static void read_words(tercet_port *port, uint32_t offset, uint32_t *words, uint32_t count) {
    for (uint32_t k = 0; k < count; k++) words[k] = tercet_port_read(port, offset + 4 * k);
}

/* An earlier host may have left a pass running, which would ignore every write. */
static const char *abort_any_pass(tercet_port *port) {
    uint32_t outcome[TERCET_OUTCOME_WORDS];
    read_words(port, TERCET_REG_OUTCOME, outcome, TERCET_OUTCOME_WORDS);
    if (!TERCET_GET(outcome, OUTCOME_BUSY)) return NULL;
    tercet_port_write(port, TERCET_REG_CONTROL, TERCET_CONTROL_ABORT);
    return tercet_port_wait(port);
}

static int move_window(tercet_port *port, uint64_t address) {
    const uint64_t page = address >> TERCET_WINDOW_SHIFT;
    tercet_port_write(port, TERCET_REG_WINDOW, (uint32_t)page);
    return tercet_port_read(port, TERCET_REG_WINDOW) == page;
}

const char *tercet_open(tercet_device *device, const char *name) {
    const uint32_t identity[] = TERCET_IDENTITY_VALUES;
    const uint32_t no_stops[TERCET_MAX_STOP_IDS] = {0};
    tercet_port *port = &device->port;
    const char *error;
    memset(device, 0, sizeof *device);
    device->nodes = TERCET_CONFIG_TOKENS;
    if ((error = tercet_port_open(port, name))) return error;
    for (uint32_t k = 0; k < TERCET_IDENTITY_WORDS; k++) {
        if (tercet_port_read(port, TERCET_REG_IDENTITY + 4 * k) != identity[k]) {
            return "this is not the core that tercet_core.h describes";
        }
    }
    if ((error = abort_any_pass(port))) return error;
    /* The window must hold the last page too, or the core's addresses would wrap around. */
    if (port->address % (1u << TERCET_WINDOW_SHIFT) ||
        !move_window(port, port->address + port->bytes - 1) || !move_window(port, port->address)) {
        return "the core cannot address its memory";
    }
    write_words(port, TERCET_REG_STOPS, no_stops, TERCET_MAX_STOP_IDS);
    return NULL;
}

void tercet_close(tercet_device *device) { tercet_port_close(&device->port); }

const char *tercet_load(tercet_device *device, const char *path, const tercet_model *model) {
    const uint32_t wanted = (model->context + TERCET_SEGMENT - 1) / TERCET_SEGMENT;
    const uint32_t segment_bytes = model->cache_bytes / wanted;
    const uint64_t bytes = device->port.bytes;
    memset(&device->model, 0, sizeof device->model);
    if (bytes < (uint64_t)model->cache + segment_bytes) return "the model does not fit the memory";
    const uint64_t room = (bytes - model->cache) / segment_bytes;
    const uint32_t segments = room < wanted ? (uint32_t)room : wanted;

    FILE *file = fopen(path, "rb");
    if (!file) return "cannot open the model";
    const int whole =
        fread(device->port.memory, 1, model->bytes, file) == model->bytes && fgetc(file) == EOF;
    fclose(file);
    /* Even after a failure: a line left dirty could later be written over the core's own. */
    const char *error = tercet_port_flush(&device->port, model->bytes);
    if (error) return error;
    if (!whole) return "this is not the model that tercet_model.h describes";

    uint32_t plain[TERCET_VERIFICATION_WORDS] = {0};
    TERCET_SET(plain, VERIFICATION_SPILL_ADDRESS, model->writable);
    write_words(&device->port, TERCET_REG_VERIFICATION, plain, TERCET_VERIFICATION_WORDS);
    device->model = *model;
    device->model.context = least(model->context, segments * TERCET_SEGMENT);
    device->model.cache_bytes = segments * segment_bytes;
    return NULL;
}

/* A chain of tokens after the `position` in the cache. The first `known` are no guesses.
   Bit n of `replay` says that node n of the pass before was a guess, and was kept. */
typedef struct {
    const uint32_t *tokens;
    uint32_t count, known, position, replay;
    int sample;
} chain;

static void write_request(tercet_device *device, const chain *pass) {
    const tercet_model *model = &device->model;
    uint32_t launch[TERCET_LAUNCH_WORDS] = {0};
    TERCET_SET(launch, LAUNCH_INSTRUCTIONS,
               pass->sample ? model->instructions : model->body_instructions);
    TERCET_SET(launch, LAUNCH_NODES, pass->count);
    TERCET_SET(launch, LAUNCH_WRITABLE, model->writable);
    TERCET_SET(launch, LAUNCH_LIMIT, model->cache + model->cache_bytes);
    write_words(&device->port, TERCET_REG_LAUNCH, launch, TERCET_LAUNCH_WORDS);

    if (model->state_bytes) { /* the two buffers take turns */
        uint32_t state[TERCET_STATEBUFFERS_WORDS] = {0};
        const uint32_t odd = device->passes & 1;
        TERCET_SET(state, STATEBUFFERS_HELD, model->states + odd * model->state_bytes);
        TERCET_SET(state, STATEBUFFERS_NEXT, model->states + !odd * model->state_bytes);
        TERCET_SET(state, STATEBUFFERS_REPLAY, pass->replay);
        write_words(&device->port, TERCET_REG_STATES, state, TERCET_STATEBUFFERS_WORDS);
    }

    for (uint32_t n = 0; n < pass->count; n++) {
        uint32_t node[NODE_PITCH] = {0}; /* a sampler of zeros is greedy */
        TERCET_SET(node, NODE_TOKEN, pass->tokens[n]);
        if (n == 0) {
            TERCET_SET(node, NODE_ROOT, 1);
            TERCET_SET(node, NODE_POSITION, pass->position);
            TERCET_SET(node, NODE_CACHE, model->cache);
        } else {
            TERCET_SET(node, NODE_FORCED, n < pass->known);
            TERCET_SET(node, NODE_PARENT, n - 1);
        }
        write_words(&device->port, TERCET_REG_NODES + 4 * NODE_PITCH * n, node, NODE_PITCH);
    }
}

/* Bit n of `accepted` says that node n was. */
static const char *run_pass(tercet_device *device, const chain *pass, uint32_t *accepted) {
    uint32_t outcome[TERCET_OUTCOME_WORDS];
    write_request(device, pass);
    tercet_port_write(&device->port, TERCET_REG_CONTROL, TERCET_CONTROL_START);
    const char *error = tercet_port_wait(&device->port);
    if (error) return error;
    device->passes++;
    read_words(&device->port, TERCET_REG_OUTCOME, outcome, TERCET_OUTCOME_WORDS);
    *accepted = TERCET_GET(outcome, OUTCOME_ACCEPTED);
    switch (TERCET_GET(outcome, OUTCOME_STATUS)) {
    case TERCET_STATUS_OK: return NULL;
    case TERCET_STATUS_ILLEGAL_INSTRUCTION: return "the core found no program in its memory";
    case TERCET_STATUS_BUS_ERROR: return "the memory answered the core with an error";
    default: return "the core reports a fault";
    }
}

static uint32_t sample_after(tercet_port *port, uint32_t node) {
    uint32_t summary[TERCET_SUMMARY_WORDS];
    read_words(port, TERCET_REG_REPORTS + TERCET_REPORT_STRIDE * node, summary, TERCET_SUMMARY_WORDS);
    return TERCET_GET(summary, SUMMARY_SAMPLE);
}

/* Append what followed the text's ending the last time, and return how many tokens that is. */
static uint32_t guess(uint32_t *tokens, uint32_t length, uint32_t most) {
    for (uint32_t run = least(LONGEST_MATCH, length - 1); run > 0; run--) {
        for (uint32_t next = length - 1; next >= run; next--) {
            if (memcmp(tokens + next - run, tokens + length - run, run * sizeof *tokens)) continue;
            for (uint32_t k = 0; k < most; k++) tokens[length + k] = tokens[next + k];
            return most;
        }
    }
    return 0;
}

const char *tercet_generate(tercet_device *device, uint32_t *tokens, uint32_t length,
                            uint32_t max_new, tercet_sink sink, void *user) {
    const uint32_t context = device->model.context, end = length + max_new;
    if (!context) return "no model is loaded";
    if (!length) return "the prompt is empty";
    if (length > context || max_new > context - length) return "the text would pass the context";
    if (!device->nodes || device->nodes > TERCET_CONFIG_TOKENS) return "the core has fewer nodes";
    for (uint32_t k = 0; k < length; k++) {
        if (tokens[k] >= device->model.vocab) return "a token is not in the vocabulary";
    }

    for (uint32_t cached = 0, replay = 0, accepted; length < end;) {
        const uint32_t known = least(length - cached, TERCET_CONFIG_TOKENS);
        chain pass = {tokens + cached, known, known, cached, replay, cached + known == length};
        if (pass.sample && known < device->nodes) {
            pass.count += guess(tokens, length, least(device->nodes - known, end - length - 1));
        }
        const char *error = run_pass(device, &pass, &accepted);
        if (error) return error;
        for (uint32_t n = known - 1; pass.sample && accepted >> n & 1 && n < pass.count; n++) {
            tokens[length] = sample_after(&device->port, n);
            if (sink(tokens[length++], user)) return NULL;
        }
        replay = pass.sample ? accepted >> known << known : 0;
        cached = pass.sample ? length - 1 : cached + known;
    }
    return NULL;
}
