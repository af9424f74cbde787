package tokenfile

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFilesThatUpstreamReadsAsMeant(t *testing.T) {
	for name, file := range map[string]string{
		"empty":                "",
		"no last line break":   "s3cret,ann,1",
		"Windows line breaks":  "s3cret,ann,1\r\n\r\nother,ben,2,\"a,b\"\r\n",
		"a spreadsheet's rest": "s3cret,ann,1,,,\n",
		"names of people":      "s3cret,Ann O'Hara,,\"Équipe A,b\"\n",
	} {
		assert.NoError(t, check([]byte(file)), name)
	}
}

func TestFilesThatUpstreamWouldMisread(t *testing.T) {
	const good = "first,zoe,0\n"
	for file, want := range map[string]string{
		"\ufeffs3cret,ann,1":                   "line 1 starts with a byte order mark",
		"\ufeff\"s3cret\",ann,1":               "line 1",
		"\xff\xfes\x003\x00,\x00a\x00,\x001":   "line 1 is not UTF-8",
		good + "s3cret,Ren\xe9,1":              "line 2 is not UTF-8",
		good + "#s3cret,ann,1":                 "line 2 looks like a comment",
		good + "\n  # s3cret,ann,1":            "line 3 looks like a comment",
		good + "//s3cret,ann,1":                "line 2 looks like a comment",
		good + "s3cret,ann,1 # left in May":    "line 2 has a comment",
		good + "s3cret, ann, 1":                "line 2 has a space",
		good + "s3cret,ann,1\u00a0":            "line 2 has a space",
		good + "s3cret,ann,1,\"a, b\"":         "line 2 has a space",
		good + "s3cret,ann,1, \"a,b\"":         "line 2",
		good + "s3cret,ann,1,a,b":              "line 2 has over four columns",
		good + "s3cret,ann,1,'a'":              "line 2 has a quotation mark",
		good + "s3cret,ann,1,“a”":              "line 2 has a quotation mark",
		good + "s3cret\u200b,ann,1":            "line 2 has a line break or an invisible",
		"s3cret,ann,\rother,ben":               "line 1 ends with a carriage return",
		"s3cret,ann,1\rother,ben,2":            "line 1 ends with a carriage return",
		good + "s3cret;ann;1":                  "line 2 must have a token",
		good + `s3cret,ann,"a,b"`:              "line 2 has a list where its uid",
		good + "s3cret,ann,1,a;b":              "line 2 has a semicolon",
		"Bearer,Login,ID,Teams\n":              "line 1 looks like a heading",
		good + ",ann,1":                        "line 2 has no token",
		"Token,User,UID,Groups\n" + good:       "line 1 looks like a heading",
		"s3cret,ben,2\n" + good + "s3cret,a,1": "line 3 has the same token as line 1",
	} {
		err := check([]byte(file))
		require.ErrorContains(t, err, want, "%q", file)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
