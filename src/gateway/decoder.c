#include "gateway/decoder.h"

#include <brotli/decode.h>
#include <strings.h>
#include <zlib.h>
#include <zstd.h>

enum {
    GZIP_FIRST = 0x1f,
    ZLIB_METHOD = 0x0f,
    ZLIB_OR_GZIP = 32 + MAX_WBITS,
    ZSTD_WINDOW_BITS_MAX = 23, /* as RFC 9659 has it */
};

typedef struct {
    const uint8_t *in;
    uint8_t *out;
    size_t in_left, out_left;
} Work;

typedef bool Step(Decoder *decoder, Work *work);

struct Decoder {
    Step *step;
    bool is_complete;
    z_stream zlib;
    BrotliDecoderState *brotli;
    ZSTD_DCtx *zstd;
};

/* One gzip member may follow another. Some servers send "deflate" with no zlib header, and clients take that. */
static bool step_zlib(Decoder *decoder, Work *work)
{
    z_stream *zlib = &decoder->zlib;
    bool is_bare = !zlib->state && work->in[0] != GZIP_FIRST && (work->in[0] & ZLIB_METHOD) != Z_DEFLATED;

    if (!zlib->state && inflateInit2(zlib, is_bare ? -MAX_WBITS : ZLIB_OR_GZIP) != Z_OK)
        return false;
    if (decoder->is_complete && inflateReset(zlib) != Z_OK)
        return false;
    zlib->next_in = (Bytef *)work->in;
    zlib->avail_in = (uInt)work->in_left;
    zlib->next_out = work->out;
    zlib->avail_out = (uInt)work->out_left;

    int result = inflate(zlib, Z_SYNC_FLUSH);

    work->in_left = zlib->avail_in;
    work->out_left = zlib->avail_out;
    decoder->is_complete = result == Z_STREAM_END;
    return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR;
}

static bool step_brotli(Decoder *decoder, Work *work)
{
    if (decoder->is_complete ||
        (!decoder->brotli && !(decoder->brotli = BrotliDecoderCreateInstance(NULL, NULL, NULL))))
        return false;

    BrotliDecoderResult result =
        BrotliDecoderDecompressStream(decoder->brotli, &work->in_left, &work->in, &work->out_left, &work->out, NULL);

    decoder->is_complete = result == BROTLI_DECODER_RESULT_SUCCESS;
    return result != BROTLI_DECODER_RESULT_ERROR;
}

static bool step_zstd(Decoder *decoder, Work *work)
{
    ZSTD_inBuffer in = {work->in, work->in_left, 0};
    ZSTD_outBuffer out = {work->out, work->out_left, 0};

    if (!decoder->zstd &&
        (!(decoder->zstd = ZSTD_createDCtx()) ||
         ZSTD_isError(ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS_MAX))))
        return false;

    size_t result = ZSTD_decompressStream(decoder->zstd, &out, &in);

    work->in_left -= in.pos;
    work->out_left -= out.pos;
    decoder->is_complete = result == 0;
    return !ZSTD_isError(result);
}

Decoder *decoder_open(const char *encoding)
{
    static const struct {
        const char *name;
        Step *step;
    } encodings[] = {
        {"gzip", step_zlib}, {"x-gzip", step_zlib}, {"deflate", step_zlib}, {"br", step_brotli}, {"zstd", step_zstd}};

    FOR_EACH (known, encodings) {
        if (strcasecmp(known->name, encoding) == 0) {
            Decoder *decoder = allocate(sizeof *decoder);

            decoder->step = known->step;
            return decoder;
        }
    }
    return NULL;
}

void decoder_close(Decoder *decoder)
{
    inflateEnd(&decoder->zlib);
    if (decoder->brotli)
        BrotliDecoderDestroyInstance(decoder->brotli);
    ZSTD_freeDCtx(decoder->zstd);
    free(decoder);
}

bool decoder_is_complete(const Decoder *decoder)
{
    return decoder->is_complete || (!decoder->zlib.state && !decoder->brotli && !decoder->zstd);
}

bool decoder_run(Decoder *decoder, Buffer *input, size_t most, Buffer *output)
{
    if (input->size == 0 && decoder_is_complete(decoder))
        return true;

    Work work = {(const uint8_t *)input->data, buffer_reserve(output, most), input->size, most};
    bool is_sound = decoder->step(decoder, &work);

    output->size += most - work.out_left;
    buffer_drop(input, input->size - work.in_left);
    return is_sound;
}
