{
 "configs": [
  {
   "config_name": "plain",
   "description": "The rows' checksum is ce19588b2da444e5.",
   "data_files": [
    {
     "split": "train",
     "path": [
      "plain/train/shard-00000-00000-trimmed.arrow"
     ]
    },
    {
     "split": "validation",
     "path": [
      "plain/validation/documents.arrow"
     ]
    }
   ]
  },
  {
   "config_name": "numerologic",
   "description": "The rows' checksum is ed9c2954925d4120.",
   "data_files": [
    {
     "split": "train",
     "path": [
      "numerologic/train/shard-00000-00000-trimmed.arrow"
     ]
    },
    {
     "split": "validation",
     "path": [
      "numerologic/validation/documents.arrow"
     ]
    }
   ]
  }
 ]
}
