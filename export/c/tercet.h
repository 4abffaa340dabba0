/* Greedy generation on a Tercet core, with guesses looked up in the text so far. C99. */
#ifndef TERCET_H
#define TERCET_H

#include "tercet_core.h"
#include "tercet_port.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A function that returns a string returns NULL if it succeeds, and otherwise the cause. */

typedef struct {
    uint32_t bytes, instructions, body_instructions, vocab, context, cache, cache_bytes;
    uint32_t writable, states, state_bytes;
} tercet_model;

/* The tercet_model that tercet_model.h describes. */
#define TERCET_THE_MODEL                                                                     \
    {TERCET_MODEL_BYTES, TERCET_MODEL_INSTRUCTIONS, TERCET_MODEL_BODY_INSTRUCTIONS,          \
     TERCET_MODEL_VOCAB, TERCET_MODEL_CONTEXT, TERCET_MODEL_CACHE, TERCET_MODEL_CACHE_BYTES, \
     TERCET_MODEL_WRITABLE, TERCET_MODEL_STATES, TERCET_MODEL_STATE_BYTES}

typedef struct {
    tercet_port port;
    tercet_model model; /* with as much context as the memory holds */
    uint32_t nodes;     /* of a pass that guesses: TERCET_CONFIG_TOKENS, or down to 1 for none */
    uint32_t passes;    /* run so far */
} tercet_device;

/* Takes each new token, and returns nonzero to stop. */
typedef int (*tercet_sink)(uint32_t token, void *user);

/* `port` is as for `tercet run --port`. Close the device even if this fails. */
const char *tercet_open(tercet_device *device, const char *port);
void tercet_close(tercet_device *device);

/* Put the file of `tercet export` in the memory. */
const char *tercet_load(tercet_device *device, const char *path, const tercet_model *model);

/* Continue the `length` tokens by at most `max_new`, for which the array must have room. */
const char *tercet_generate(tercet_device *device, uint32_t *tokens, uint32_t length,
                            uint32_t max_new, tercet_sink sink, void *user);

#ifdef __cplusplus
}
#endif

#endif
